"""Log-probabilities of completions, and Dr.GRPO's per-token loss on them.

Dimensions: B samples, T a completion's tokens, M scored tokens, D hidden size, V vocabulary.
"""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.chat import Example
from projected_grpo.model.decoder import Decoder
from projected_grpo.model.fallback import padded_logprobs
from projected_grpo.model.packing import pack
from projected_grpo.model.policy import Policy

LOGITS_AT_ONCE = 2**23


def token_logprobs(
    policy: Policy, examples: Sequence[Example], weights: Vectors | None = None, per_sample: bool = False
) -> list[Tensor]:
    """[T] for each example, from one forward pass. With `per_sample`, example b uses row b of `weights`."""
    inputs = [example.prompt + example.completion[:-1] for example in examples]
    lengths = [len(ids) if policy.fast else max(map(len, inputs)) for ids in inputs]
    bind = partial(policy.bind, weights, lengths if per_sample else None)
    if not policy.fast:
        return padded_logprobs(policy.model, bind(), examples)
    packed = pack(inputs, policy.model.device, share=not per_sample)
    tape = policy.tape if torch.is_grad_enabled() and not per_sample else None
    decoder = Decoder(policy.model, bind(partial(tape.replaying, packed.texts()) if tape else None))
    attention = decoder.packed_attention(packed)
    hidden = decoder.hidden(packed.tokens, packed.positions, attention, policy.activation_checkpointing)
    return read_logprobs(policy, hidden, packed.paths, examples)


def read_logprobs(policy: Policy, hidden: Tensor, paths: list[list[int]], examples: Sequence[Example]) -> list[Tensor]:
    """Each path ends with the rows of `hidden` that predict its example's completion."""
    wanted = [
        (row, token, example.temperature)
        for path, example in zip(paths, examples, strict=True)
        for row, token in zip(path[-len(example.completion) :], example.completion, strict=True)
    ]
    distinct = {entry: index for index, entry in enumerate(dict.fromkeys(wanted))}
    rows, targets, temperatures = (torch.tensor(column, device=hidden.device) for column in zip(*distinct, strict=True))
    head = policy.model.get_output_embeddings().weight
    logprobs = _chosen_logprobs(hidden.index_select(0, rows), head, targets, temperatures)
    repeated = logprobs.index_select(0, torch.tensor([distinct[entry] for entry in wanted], device=hidden.device))
    return list(repeated.split([len(example.completion) for example in examples]))


def _chosen_logprobs(hidden: Tensor, head: Tensor, targets: Tensor, temperatures: Tensor) -> Tensor:
    """[M, D] -> [M], holding only a chunk of logits at a time.

    The head is frozen, so a chunk's derivative with respect to `hidden` is known as soon as its logits are.
    Keeping that [M, D] slope spares the backward pass both the logits and their recomputation.
    """
    needs_slope = hidden.requires_grad
    values, slopes, fixed = [], [], hidden.detach()
    for rows in torch.arange(len(hidden), device=hidden.device).split(max(256, LOGITS_AT_ONCE // len(head))):
        temperature, target = temperatures[rows, None], targets[rows, None]
        logprobs = (fixed[rows] @ head.T).float().div_(temperature).log_softmax(-1)  # [chunk, V]
        values.append(logprobs.gather(1, target))
        if needs_slope:
            excess = logprobs.exp_().scatter_(1, target, values[-1].expm1())  # softmax minus one-hot
            slopes.append((excess.to(head.dtype) @ head).float() / -temperature)
    value = torch.cat(values)[:, 0]
    return value + ((hidden - fixed) * torch.cat(slopes)).sum(-1) if needs_slope else value


def clipped_loss(ratios: Tensor, advantage: float, clip: float) -> Tensor:
    """[T] -> [T]."""
    return -torch.minimum(ratios * advantage, ratios.clamp(1 - clip, 1 + clip) * advantage)


def k3(logprobs: Tensor, reference: Tensor) -> Tensor:
    """Schulman's estimate of KL(policy || reference), never negative. [T] -> [T]."""
    gap = reference - logprobs
    return gap.expm1() - gap
