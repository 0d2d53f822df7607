"""Sandboxes that work in the background, and remember their recent results."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar
from weakref import WeakSet

from projected_grpo.errors import UserError
from projected_grpo.sandbox.client import LAYERS, Sandbox, SandboxFault, confinement_problem, missing_layers
from projected_grpo.terminal import notice_once

MAX_DEFAULT_WORKERS = 8

Result = TypeVar("Result")
_pools: "WeakSet[SandboxPool]" = WeakSet()


class SandboxPool:
    """Use it in a `with` block."""

    def __init__(self, workers: int | None = None, allow_unconfined: bool = False, cache_size: int = 4096) -> None:
        obstacle = confinement_problem()
        if obstacle and not allow_unconfined:
            raise UserError(f"cannot confine model-written code ({obstacle}); pass --allow-unconfined to run it anyway")
        self.confined = obstacle is None
        if obstacle:
            missing = missing_layers()
            kept = "".join(f"; {layer} still applies" for layer in LAYERS if layer not in missing)
            exposed = ", and ".join(LAYERS[layer] for layer in missing)
            notice_once(f"Model-written code runs without {' and '.join(missing)}, so it can reach {exposed}{kept}.")
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.workers = workers or min(cores, MAX_DEFAULT_WORKERS)
        self._cache_size, self._abandoned = cache_size, False
        self._begin()
        _pools.add(self)

    def _begin(self) -> None:
        self._threads = ThreadPoolExecutor(self.workers, thread_name_prefix="grader")
        self._sandboxes: dict[int, Sandbox] = {}  # by thread, each started on first use
        self._lock = threading.Lock()
        self._cache: OrderedDict[Hashable, Future[Any]] = OrderedDict()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._threads.shutdown()
        finally:
            self.close()

    def close(self) -> None:
        """Stop at once, abandoning what is not yet done."""
        with self._lock:
            self._abandoned = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for sandbox in self._sandboxes.values():
            sandbox.stop()
        self._threads.shutdown()
        for sandbox in self._sandboxes.values():
            sandbox.close()

    def start(self, key: Hashable, work: Callable[[Sandbox], Result]) -> Future[Result]:
        """Work with the same `key` is done once."""
        with self._lock:
            future = self._cache.pop(key, None)
            if future is None or future.cancelled():
                future = self._threads.submit(lambda: work(self._sandbox()))
            self._cache[key] = future
            if len(self._cache) > self._cache_size:
                self._cache.popitem(last=False)
        return future

    def _sandbox(self) -> Sandbox:
        with self._lock:
            if self._abandoned:
                raise SandboxFault("it was closed")
            if (thread := threading.get_ident()) not in self._sandboxes:
                self._sandboxes[thread] = Sandbox(self.confined)
            return self._sandboxes[thread]


def _begin_anew() -> None:
    """A fork has none of a pool's threads, and must leave its servers to the parent."""
    for pool in _pools:
        pool._begin()


os.register_at_fork(after_in_child=_begin_anew)
