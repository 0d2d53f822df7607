"""transformers' own forward pass, for the architectures that `decoder.py` does not cover.

Dimensions: B sequences, T tokens, V vocabulary.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from projected_grpo.policy.adapter import Linear
from projected_grpo.policy.chat import Example


def padded_logprobs(model: PreTrainedModel, adapted: dict[str, Linear], examples: Sequence[Example]) -> list[Tensor]:
    rows = [torch.tensor(example.prompt + example.completion, device=model.device) for example in examples]
    with _through(model, adapted):  # padding is on the right, where no real token looks
        logits = model(pad_sequence([row[:-1] for row in rows], batch_first=True), use_cache=False).logits
    return [
        (own[len(example.prompt) - 1 : len(row) - 1].float() / example.temperature)
        .log_softmax(-1)
        .gather(1, row[len(example.prompt) :, None])[:, 0]
        for example, row, own in zip(examples, rows, logits, strict=True)
    ]


class PaddedDecoding:
    def __init__(self, model: PreTrainedModel, adapted: dict[str, Linear], prompts: Sequence[tuple[int, ...]]) -> None:
        self.model, self.adapted, self.cache = model, adapted, None
        rows = [torch.tensor(prompt, device=model.device) for prompt in prompts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
        self.visible = (tokens >= 0).long()  # [B, T]
        self.live = torch.arange(len(rows), device=model.device)
        self.logits = self._forward(tokens.clamp(min=0))  # [B, V]

    def advance(self, keep: Tensor, tokens: Tensor) -> None:
        self.live = self.live[keep]
        self.visible = torch.cat([self.visible, self.visible[:, -1:]], 1)
        self.logits = self._forward(torch.zeros_like(self.visible[:, 0]).index_copy(0, self.live, tokens)[:, None])

    def _forward(self, tokens: Tensor) -> Tensor:
        positions = (self.visible.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        with _through(self.model, self.adapted):
            output = self.model(
                tokens, attention_mask=self.visible, position_ids=positions, past_key_values=self.cache, use_cache=True
            )
        self.cache = output.past_key_values
        return output.logits[self.live, -1]


@contextmanager
def _through(model: PreTrainedModel, adapted: dict[str, Linear]) -> Iterator[None]:
    modules = {model.get_submodule(name): linear for name, linear in adapted.items()}
    for module, linear in modules.items():
        module.forward = lambda x, linear=linear: linear(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
    try:
        yield
    finally:
        for module in modules:
            del module.forward


def use_plain_kernels(model: PreTrainedModel) -> None:
    """Fused attention and grouped experts have no forward-mode derivative."""
    model.set_attn_implementation("eager")
    model.set_experts_implementation("eager")
