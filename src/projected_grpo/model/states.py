"""Hidden states at a completion's tokens. Dimensions: L layers asked for, T a completion's tokens, D hidden size."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import normalize

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.chat import Example
from projected_grpo.model.decoder import Decoder
from projected_grpo.model.fallback import through
from projected_grpo.model.packing import pack
from projected_grpo.model.policy import Policy


@torch.no_grad()
def token_states(
    policy: Policy, examples: Sequence[Example], layers: Sequence[int], weights: Vectors | None = None
) -> Iterator[Tensor]:
    """[L, T, D] for each example, of unit length and on the CPU. Layers count from 1, and deeper ones do not run."""
    adapted, device = policy.bind(weights), policy.model.device
    for batch in policy.micro_batches(examples):
        inputs = [examples[index].prompt + examples[index].completion for index in batch]
        if policy.fast:
            decoder, packed = Decoder(policy.model, adapted), pack(inputs, device)
            outputs = decoder.layer_outputs(packed.tokens, packed.positions, decoder.packed_attention(packed))
            kept = torch.stack([x for depth, x in enumerate(islice(outputs, max(layers)), 1) if depth in layers])
            each = [kept[:, path] for path in packed.paths]
        else:
            with through(policy.model, adapted):
                results = (
                    policy.model(torch.tensor([ids], device=device), output_hidden_states=True) for ids in inputs
                )
                each = [torch.cat([result.hidden_states[layer] for layer in layers]) for result in results]
        for index, states in zip(batch, each, strict=True):
            yield normalize(states[:, len(examples[index].prompt) :].float(), dim=-1).cpu()
