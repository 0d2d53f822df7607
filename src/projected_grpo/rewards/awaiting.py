"""Runs `async` rewards to their end."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from projected_grpo.terminal import notice_once

POLL_SECONDS = 0.005
# One for all calls and threads, as in TRL: a client or a semaphore stays bound to the loop that first used it.
_loop: asyncio.AbstractEventLoop | None = None
_making, _running = threading.Lock(), threading.Lock()


def finished(results: list[Any]) -> list[Any]:
    """On the caller's thread, since math-verify and others set alarms, which only the main thread may."""
    if not any(map(inspect.isawaitable, results)):
        return results
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return _checked(_on_the_loop(results))
    notice_once(
        "Warning: an event loop is running here, as in a notebook, so the async reward runs on another thread."
        " If it sets alarms, as math-verify does, right answers can lose their reward; run it from a script."
    )
    spare = ThreadPoolExecutor(1)
    try:
        if running is _loop:  # one async reward calls another, and blocks the loop meanwhile
            return _checked(spare.submit(asyncio.run, _gathered(results)).result())
        return _checked(spare.submit(_on_the_loop, results).result())
    finally:
        spare.shutdown(wait=False)


def _on_the_loop(results: list[Awaitable[Any]]) -> list[Any]:
    """Whichever caller finds the loop idle runs it, for the others too, until its own results are in."""
    global _loop
    with _making:
        loop = _loop = _loop or asyncio.new_event_loop()
    future = asyncio.run_coroutine_threadsafe(_gathered(results), loop)
    try:
        while not future.done():
            if (lock := _running).acquire(timeout=POLL_SECONDS):
                try:
                    loop.run_until_complete(asyncio.wrap_future(future, loop=loop))
                finally:
                    lock.release()
        return future.result()
    finally:
        future.cancel()  # after a time limit, they must not go on in the next call


async def _gathered(results: list[Awaitable[Any]]) -> list[Any]:
    async def settled(result: Awaitable[Any]) -> Any:
        try:
            return await result
        except (Exception, SystemExit) as error:  # so that the others finish
            return error

    return await asyncio.gather(*map(settled, results))


def _checked(values: list[Any]) -> list[Any]:
    for value in values:
        if isinstance(value, Exception | SystemExit):
            raise value
    return values


def _forget_other_threads() -> None:
    global _loop, _making, _running
    if _running.locked():  # the fork came in the middle of a call
        _loop = None
    _making, _running = threading.Lock(), threading.Lock()


os.register_at_fork(after_in_child=_forget_other_threads)
