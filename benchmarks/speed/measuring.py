"""Timing, peak memory, and the check that two sides did the same work."""

import ctypes
import gc
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import psutil
import torch
from torch import Tensor

from projected_grpo.errors import RunError
from projected_grpo.terminal import notice

# The largest relative error. In bf16, two right gradients already differ by about a tenth.
TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.3}
BF16_LOGPROB_TOLERANCE = 0.05


@dataclass
class Stopwatch:
    """A side holds this around its work, and gathers its results outside."""

    checking: bool = False  # the pass whose results are compared, and whose time is not kept
    seconds: float = 0.0

    def start(self) -> None:
        self._started = _now()

    def stop(self) -> None:
        self.seconds = _now() - self._started

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()


Results = dict[str, Any]  # tensors must be close, and anything else equal
Side = Callable[[Stopwatch], Results]


@dataclass
class Memory:
    """Bytes allocated on the GPU, or resident in this process."""

    before: int
    peak: int


@dataclass
class Measured:
    side: str
    peak_extra_bytes: int  # above what the process held before the pass
    errors: dict[str, float]  # against the first side
    seconds: list[float] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        return {**vars(self), "median_seconds": median(self.seconds)}


def compete(
    sides: dict[str, Side], device: torch.device, dtype: torch.dtype, repeats: int, side_seconds: float
) -> dict[str, Measured]:
    """One pass of each side checks it against the first, warms it up and finds its memory. Then they take turns."""
    measured: dict[str, Measured] = {}
    expected: Results | None = None
    for name, side in sides.items():
        with peak_memory(device) as memory:
            results = side(Stopwatch(checking=True))
        errors = {} if expected is None else check_agreement(name, results, expected, dtype)
        measured[name], expected = Measured(name, memory.peak - memory.before, errors), expected or results
    for _ in range(repeats):
        for name, side in sides.items():
            if sum(measured[name].seconds) < side_seconds:
                side(watch := Stopwatch())
                measured[name].seconds.append(watch.seconds)
                notice(f"  {name}: {watch.seconds:.2f} s")
    return measured


def check_agreement(side: str, results: Results, expected: Results, dtype: torch.dtype) -> dict[str, float]:
    """The error in each result that both sides give."""
    errors = {}
    for name in (name for name in results if name in expected):
        got, wanted, limit = results[name], expected[name], TOLERANCE[dtype]
        if not isinstance(got, Tensor):
            error, limit = float(got != wanted), 0.0
        elif got.is_floating_point():
            error = float((got.cpu() - wanted.cpu()).norm() / wanted.norm().cpu())
        else:
            error = float((got != wanted).float().mean())
        if name in ("logprobs", "losses"):
            limit = min(limit, BF16_LOGPROB_TOLERANCE)
        if not error <= limit:
            raise RunError(
                f"'{side}' and its baseline disagree on {name} (error {error:.3g}, limit {limit}); mend that"
            )
        errors[name] = error
    return errors


@contextmanager
def peak_memory(device: torch.device) -> Iterator[Memory]:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        yield (memory := Memory(torch.cuda.memory_allocated(), 0))
        memory.peak = torch.cuda.max_memory_allocated()
        return
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # else what an earlier pass freed would hide this one's needs
    process, done = psutil.Process(), threading.Event()
    memory = Memory(*[process.memory_info().rss] * 2)

    def watch() -> None:
        while not done.wait(0.01):
            memory.peak = max(memory.peak, process.memory_info().rss)
        memory.peak = max(memory.peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield memory
    finally:
        done.set()
        watcher.join()


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
