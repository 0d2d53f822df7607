"""Peak memory at Qwen3-4B's shape, with random weights and the `qwen3-4b` preset's memory settings.

A GPU runs a whole step of the whole model. A CPU runs 2 and 4 layers, and each peak is extended along the line
through the two. It skips the arithmetic of matrix products, and decodes only the last tokens of each rollout: the
rest count as prompt, which fills the cache just the same. Random factors stand in for the SVD, so loading is
measured as it is with a filled cache.
"""

import ctypes
import multiprocessing
import os
import platform
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

from benchmarks.settings import BenchSettings
from benchmarks.speed.hollow import HollowProducts
from benchmarks.speed.measuring import Stopwatch, peak_memory
from benchmarks.speed.ours import Ours
from benchmarks.speed.workload import Shape, Workload, scripted
from projected_grpo.errors import RunError
from projected_grpo.model import frozen
from projected_grpo.model.hardware import choose_device
from projected_grpo.model.models import loading
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.settings import PRESETS, cache_folder
from projected_grpo.terminal import notice
from projected_grpo.train.models import load_student
from projected_grpo.train.rollouts.sources import sampler_for
from projected_grpo.train.settings import DirectionSettings
from projected_grpo.worlds.run_tests.grader import Grader

LAYERS = 36
WIDTHS: dict[str, Any] = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
}
SHAPE = Shape(groups=1, group_size=8, prompt_tokens=512, shortest=1024, longest=1024)
DECODED_ON_CPU = 32

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h


def measure_qwen_shape(settings: BenchSettings) -> dict[str, Any]:
    whole = choose_device(settings.device).type == "cuda"
    runs = {layers: _measure_layers(settings, layers, whole) for layers in ((LAYERS,) if whole else (2, 4))}
    sizes = runs[LAYERS]["bytes"] if whole else extrapolate(runs[2]["bytes"], runs[4]["bytes"])
    peak = max(sizes.get(phase, 0) for phase in ("step", "sampling", "update"))
    return {"extrapolated": not whole, "peak_bytes": peak, "bytes": sizes, "by_layers": runs}


def extrapolate(two: dict[str, int], four: dict[str, int]) -> dict[str, int]:
    sizes = {name: two[name] + (four[name] - two[name]) * (LAYERS - 2) // 2 for name in two}
    # A shallow model's loading peaks while it holds W, and a deep one's at the end, since the factors are larger.
    return sizes | {"loading": max(sizes["loading"], sizes["loaded"])}


def _measure_layers(settings: BenchSettings, layers: int, whole: bool) -> dict[str, Any]:
    notice(f"qwen-shape: {layers} layers")
    cache_folder().mkdir(parents=True, exist_ok=True)  # gigabytes, and the system's temporary folder may be in memory
    with TemporaryDirectory(prefix="bench-", dir=cache_folder()) as folder:
        memory = {name: PRESETS["qwen3-4b"][name] for name in ("micro_batch_tokens", "activation_checkpointing")}
        own = settings.to(BenchSettings, **memory, preset="qwen3-4b", model=folder, dtype="bfloat16")
        own = own.model_copy(update={"warm_start_epochs": 0})
        with patch.dict(os.environ, PROJECTED_GRPO_CACHE=folder):
            _in_fresh_process(save_random_model, own, settings.model, {**WIDTHS, "num_hidden_layers": layers})
            return dict(_in_fresh_process(measure_step, own, SHAPE, whole))


def _in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool:
            raise RunError("qwen-shape's process died, perhaps for lack of memory; free some and rerun") from None


def save_random_model(settings: BenchSettings, tokenizer_source: str, widths: dict[str, Any]) -> None:
    """Into the folder `settings.model`, with its factors in the cache."""
    with loading(tokenizer_source, "--model"):
        AutoTokenizer.from_pretrained(tokenizer_source).save_pretrained(settings.model)
    with choose_device(settings.device):
        config = Qwen3Config(**widths, tie_word_embeddings=True)
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(settings.model)

    def random_factors(weight: Tensor, **_: Any) -> tuple[Tensor, Tensor, Tensor]:
        (rows, columns), rank = weight.shape, min(weight.shape)
        left, right = weight.new_empty(rows, rank), weight.new_empty(rank, columns)
        return left.normal_(0, rows**-0.5), weight.new_ones(rank), right.normal_(0, columns**-0.5)

    with patch.object(torch.linalg, "svd", random_factors):
        load_student(settings.to(DirectionSettings))


def measure_step(settings: BenchSettings, shape: Shape, whole: bool) -> dict[str, Any]:
    device, sizes, watch = choose_device(settings.device), {}, Stopwatch()
    with peak_memory(device) as memory:
        student = load_student(settings.to(DirectionSettings))
    sizes["loading"] = memory.peak
    sizes["weights"] = sum(tensor.nbytes for tensor in (*student.model.parameters(), *student.model.buffers()))
    _return_freed_memory()
    workload = Workload(shape, student.chat, settings.seed)
    with Grader(allow_unconfined=settings.allow_unconfined, cache_size=0) as grader:
        ours = Ours(settings, student, workload, grader, "projected")
        if whole:
            with peak_memory(device) as memory:
                ours.step(watch)
            speed = workload.tokens()["completion_tokens"] / watch.seconds
            timing = {"step_seconds": watch.seconds, "completion_tokens_per_second": speed}
            return {"bytes": {**sizes, "step": memory.peak}, **timing, **workload.tokens()}
        ends = [ids[-DECODED_ON_CPU:] for ids in workload.completions]
        begun = [(*p, *ids[:-DECODED_ON_CPU]) for p, ids in zip(workload.prompts, workload.completions, strict=True)]
        with peak_memory(device) as memory, HollowProducts(), scripted(ends):
            sampler_for(student, Sampling(DECODED_ON_CPU, 0.7)).sample(begun, [(row,) for row in range(len(ends))])
        sizes |= {"loaded": memory.before, "sampling": memory.peak}
        with peak_memory(device) as memory, HollowProducts():
            ours.grpo_update(watch)
    sizes |= {"update": memory.peak, "cpu_only_copy": sum(weight.nbytes for weight in frozen._reordered)}
    return {"bytes": sizes, **workload.tokens()}


def _return_freed_memory() -> None:
    """Resident memory then follows the live tensors. Gaps in the heap would be extrapolated with the rest."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 2**16), (_M_MMAP_THRESHOLD, 2**20), (_M_TRIM_THRESHOLD, 2**24)):
            ctypes.CDLL(None).mallopt(option, value)
