"""The least time that a step could take: its necessary matrix products, at the rate of this machine's best one.

Necessary are one forward and one backward pass over each distinct token. The update's own forward pass is not, since
the sampler has made it already. Nor is attention to masked keys, or a gradient for a frozen weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from benchmarks.speed.measuring import Results, Stopwatch
from projected_grpo.model.antipasto import AntiPaSTO
from projected_grpo.model.chat import Example
from projected_grpo.model.lora_adapter import LoRA
from projected_grpo.model.packing import pack
from projected_grpo.model.policy import Student

SIZES = (256, 512, 1024, 2048, 4096, 8192)
LONG_ENOUGH = 0.05  # seconds; a product that takes longer gains nothing from being larger
TRIES = 3
FED_BY_EMBEDDINGS = {f"model.layers.0.self_attn.{name}_proj" for name in "qkv"}  # their input needs no gradient


def necessary_flops(student: Student, examples: Sequence[Example]) -> int:
    """For a model that `decoder.py` covers. A multiplication and an addition count as two."""
    packed = pack([example.prompt + example.completion[:-1] for example in examples], torch.device("cpu"))
    scored = {row for path, each in zip(packed.paths, examples, strict=True) for row in path[-len(each.completion) :]}
    config, keys_seen = student.model.config, int((packed.positions + 1).sum())
    query_size = config.num_attention_heads * student.model.get_submodule("model.layers.0.self_attn").head_dim
    linears = len(packed.tokens) * sum(_multiplications(student, name) for name in student.adapter.trainable)
    attention = 6 * keys_seen * query_size * config.num_hidden_layers  # two products forward, and four backward
    head = 2 * len(scored) * student.model.get_output_embeddings().weight.numel()
    return 2 * (linears + attention + head)


def _multiplications(student: Student, name: str) -> int:
    """For one token through one module, forward and backward."""
    adapter = student.adapter
    if isinstance(adapter, AntiPaSTO):
        on_input, after, trained = adapter.layers[name].Vh.numel(), adapter.layers[name].U.numel(), 0
    else:
        assert isinstance(adapter, LoRA)
        a, b = (factor.numel() for factor in adapter.trainable[name])
        on_input, after, trained = adapter.layers[name].base_layer.weight.numel() + a, b, a + b
    return on_input * (1 if name in FED_BY_EMBEDDINGS else 2) + 2 * after + trained


def best_flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    """Of square products of growing size, with the right factor in either layout."""
    best, watch = 0.0, Stopwatch()
    for size in SIZES:
        left, right, out = torch.randn(3, size, size, device=device).to(dtype)
        for factor in (right, right.T) * TRIES:
            with watch:
                torch.mm(left, factor, out=out)
            best = max(best, 2 * size**3 / watch.seconds)
        if watch.seconds > LONG_ENOUGH:
            break
    return best


@dataclass(frozen=True)
class Limit:
    """A side that does no step. It takes its turn like the others, so that it meets the same load."""

    flops: int
    device: torch.device
    dtype: torch.dtype

    def __call__(self, watch: Stopwatch) -> Results:
        watch.seconds = self.flops / best_flops_per_second(self.device, self.dtype)
        return {}
