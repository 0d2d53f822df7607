"""What any machine can count of a GPU's decoding at Qwen3-4B's shape, with the `benchmark` preset. Nothing is timed.

The model lies on torch's meta device, which has shapes and no values. So the sampler takes a GPU's path, and a read by
the host inside a burst is an error.
"""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks.speed.qwen_shape import LAYERS, WIDTHS
from benchmarks.speed.workload import Shape, scripted
from projected_grpo.model import antipasto, lora_adapter
from projected_grpo.model.policy import Student
from projected_grpo.model.sampling import decoding
from projected_grpo.model.sampling.cache import Cache
from projected_grpo.model.sampling.sampler import Draws, Sampling
from projected_grpo.settings import PRESETS

PRESET = PRESETS["benchmark"]
SAMPLING = Sampling(PRESET["max_new_tokens"], 0.7, PRESET["top_p"])
GPU_BYTES = 78 * 2**30  # about what an 80 GB card has free
STEPS = 4  # of the run whose shapes are counted
SHORTEST_PROMPT = 200
MOSTLY_SHORT = Shape(PRESET["groups"], PRESET["group_size"], 0, shortest=100, longest=SAMPLING.max_new_tokens, skew=3.5)
TRACED_LAYERS = 2  # all layers run the same code, and tracing is slow
STOP = 1
META = torch.device("meta")
CHAT: Any = SimpleNamespace(stop_ids={STOP})


def count_decoding() -> dict[str, float]:
    students = {adapter: meta_student(adapter, LAYERS) for adapter in ("lora", "antipasto")}
    rng, shape = random.Random(0), MOSTLY_SHORT
    lengths = [shape.length(*divmod(row, shape.group_size)) for row in range(shape.rollouts)]
    run = [passes_by_shape(students["lora"], rng.sample(lengths, len(lengths)), rng) for _ in range(STEPS)]
    worst = passes_by_shape(students["lora"], [shape.longest] * shape.rollouts, rng)
    return {
        **{f"ops_per_token_{adapter}": operators_per_token(student) for adapter, student in students.items()},
        "distinct_shapes": len(set(worst).union(*run)),
        "passes_per_step": sum(step.total() for step in run) / STEPS,
        "passes_per_step_at_worst": worst.total(),
        "graphs_per_token": max(graphs_traced(meta_student(adapter, TRACED_LAYERS)) for adapter in students),
    }


def meta_student(adapter: str, layers: int) -> Student:
    with META:
        config = Qwen3Config(**WIDTHS, num_hidden_layers=layers, tie_word_embeddings=True)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False)
    shapes = {name.removesuffix(".weight"): weight.shape for name, weight in model.named_parameters()}

    def factors(file: Path) -> dict[str, Tensor]:
        (rows, columns), rank = shapes[file.stem], min(shapes[file.stem])
        sizes = {"U": (rows, rank), "S": (rank,), "Vh": (rank, columns)}
        return {name: torch.empty(size, device=META) for name, size in sizes.items()}

    no_values: Any = {"fingerprint": lambda _: "meta"}
    with (
        patch.multiple(lora_adapter, **no_values),
        patch.multiple(antipasto, **no_values, _read_svd=factors, _write_svd=lambda *_: None, progress=lambda *_: ()),
    ):
        if adapter == "lora":
            return Student(lora_adapter.LoRA(lora_adapter.add_lora(model, 32, 0)), CHAT)
        return Student(antipasto.AntiPaSTO(model, META, torch.bfloat16), CHAT)


class Operators(TorchDispatchMode):
    """Counts the operators that compute or write something. A view of an argument does neither."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self.count += func._schema.is_mutable or not _storages(result) <= _storages(args)
        return result


def _storages(values: Any) -> set[int]:
    return {each.untyped_storage()._cdata for each in tree_leaves(values) if isinstance(each, Tensor)}


def operators_per_token(student: Student) -> float:
    """Over the first burst, with the draws."""
    operators, burst = Operators(), decoding.Decoding._burst

    def counted(self: decoding.Decoding, steps: int) -> None:
        with operators:
            burst(self, steps)

    with (
        _on_a_gpu(student) as sampler,
        patch.object(decoding.Decoding, "_burst", counted),
        patch.object(Draws, "keep", lambda draws, *_: draws.live.clear()),
    ):
        sampler.sample([(0,)] * PRESET["group_size"], [(row,) for row in range(PRESET["group_size"])])
    return operators.count / decoding.BURST


def passes_by_shape(student: Student, lengths: list[int], rng: random.Random) -> Counter[tuple[int, int]]:
    """The decoding steps for one training step's rollouts, by blocks and slots. Only their arithmetic is left out."""
    passes = Counter[tuple[int, int]]()

    def step(cache: Cache, tokens: Tensor, *_: Tensor) -> Tensor:
        passes[len(tokens), cache.slots] += 1
        return torch.zeros(len(tokens), 1)

    sizes = [rng.randint(SHORTEST_PROMPT, PRESET["max_prompt_tokens"]) for _ in range(PRESET["groups"])]
    prompts = [(group,) * size for group, size in enumerate(sizes) for _ in range(PRESET["group_size"])]
    on_host: Any = SimpleNamespace(chat=CHAT, model=SimpleNamespace(device="cpu"))
    draws = Draws(on_host, [(row,) for row in range(len(prompts))], SAMPLING, lambda *_: None)
    with (
        _on_a_gpu(student) as sampler,
        patch.multiple(Cache, step=step, copy=lambda *_: None, prefill=lambda *_: None),
        scripted([[0] * (length - 1) + [STOP] for length in lengths]),
    ):
        sampler.decode(prompts, draws, PRESET["sample_rows"])
    assert [len(sample.ids) for sample in draws.samples] == lengths
    return passes


@torch.inference_mode()
def graphs_traced(student: Student) -> int:
    """Into how many pieces `torch.compile` would cut the step."""
    with _on_a_gpu(student) as sampler:
        cache = sampler._cache(PRESET["group_size"], 1, SHORTEST_PROMPT)
    cache.grow(SAMPLING.max_new_tokens)
    inputs = torch.zeros(3, cache.blocks, dtype=torch.long, device=META)
    return int(torch._dynamo.explain(cache.step)(*inputs).graph_count)


@contextmanager
def _on_a_gpu(student: Student) -> Iterator[decoding.DecoderSampler]:
    weights = sum(tensor.nbytes for tensor in (*student.model.parameters(), *student.model.buffers()))
    with patch.object(decoding, "free_memory", lambda _: GPU_BYTES - weights):
        yield decoding.DecoderSampler(student, SAMPLING)
