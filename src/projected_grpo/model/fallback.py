"""transformers' own forward pass, for the architectures that `decoder.py` does not cover.

Dimensions: B sequences, T tokens.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from projected_grpo.model.chat import Example
from projected_grpo.model.frozen import Linear


def padded_logprobs(model: PreTrainedModel, adapted: dict[str, Linear], examples: Sequence[Example]) -> list[Tensor]:
    rows = [torch.tensor(example.prompt + example.completion, device=model.device) for example in examples]
    with through(model, adapted):  # padding is on the right, where no real token looks
        logits = model(pad_sequence([row[:-1] for row in rows], batch_first=True), use_cache=False).logits
    return [
        (own[len(example.prompt) - 1 : len(row) - 1].float() / example.temperature)
        .log_softmax(-1)
        .gather(1, row[len(example.prompt) :, None])[:, 0]
        for example, row, own in zip(examples, rows, logits, strict=True)
    ]


@contextmanager
def through(model: PreTrainedModel, adapted: dict[str, Linear]) -> Iterator[None]:
    modules = {model.get_submodule(name): linear for name, linear in adapted.items()}
    for module, linear in modules.items():
        module.forward = lambda x, linear=linear: linear(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
    try:
        yield
    finally:
        for module in modules:
            del module.forward


def use_plain_kernels(model: PreTrainedModel) -> None:
    """Fused kernels leave out parts of some models, such as Gemma 2's cap on attention scores."""
    model.set_attn_implementation("eager")
    model.set_experts_implementation("eager")


@contextmanager
def kernels_kept(model: PreTrainedModel) -> Iterator[None]:
    """Puts the choice of kernels back afterwards, also in a multimodal model's parts."""
    config = model.config
    configs = {"": config} | {name: own for name in config.sub_configs if (own := getattr(config, name))}
    attention = {name: own._attn_implementation for name, own in configs.items()}
    experts = {name: own._experts_implementation for name, own in configs.items()}
    try:
        yield
    finally:
        model.set_attn_implementation(attention)
        model.set_experts_implementation(experts)
