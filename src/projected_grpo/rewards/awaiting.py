"""Runs `async` rewards to their end."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from projected_grpo.terminal import notice_once

_own = threading.local()


def finished(results: list[Any]) -> list[Any]:
    """On the caller's thread, since math-verify and others set alarms, which only the main thread may."""
    if not any(map(inspect.isawaitable, results)):
        return results
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return _gathered(results)
    notice_once(
        "Warning: an event loop is running here, as in a notebook, so the async reward runs on another thread."
        " If it sets alarms, as math-verify does, right answers can lose their pay; run it from a script."
    )
    return _spare_thread().submit(_gathered, results).result()


def _gathered(results: list[Awaitable[Any]]) -> list[Any]:
    async def settled(result: Awaitable[Any]) -> Any:
        try:
            return await result
        except (Exception, SystemExit) as error:  # so that the others finish
            return error

    if not hasattr(_own, "loop"):  # one for all calls, as in TRL: a client stays bound to the loop that first used it
        _own.loop = asyncio.new_event_loop()
    tasks = [_own.loop.create_task(settled(result)) for result in results]
    try:
        values: list[Any] = _own.loop.run_until_complete(asyncio.gather(*tasks))
    finally:
        for task in tasks:  # after a time limit, they must not go on in the next call
            task.cancel()
    for value in values:
        if isinstance(value, Exception | SystemExit):
            raise value
    return values


@cache
def _spare_thread() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)
