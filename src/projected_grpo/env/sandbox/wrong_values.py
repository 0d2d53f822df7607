"""Makes a function wrong, to learn whether a solution's own tests would notice."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def spoiled(value: Any, way: int) -> Any:
    """Another value of the same type, so that only a real comparison trips over it. Way 0 is near, way 1 far."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return -value - 997 if way else value + 1
    if isinstance(value, str):
        return value[::-1] + "?" if way else value + "?"
    if type(value) in (list, tuple):
        changed = [spoiled(item, way) for item in value]
        return type(value)(changed if way and value else [*value, *(changed[:1] or [0])])
    if isinstance(value, set | frozenset):
        return value ^ {-997}
    if isinstance(value, dict):
        return {key: spoiled(item, way) for key, item in value.items()} or {-997: 0}
    return 0 if value is None else None


def variant(function: Callable[..., Any], way: int | None) -> Callable[..., Any]:
    """`function` with spoiled results, or for None its own. It returns 0 where it would raise."""
    depth = 0

    def call(*arguments: Any, **keywords: Any) -> Any:
        nonlocal depth
        if depth:  # a recursive call
            return function(*arguments, **keywords)
        if way is not None:  # a function that works in place must leave no trace either
            with suppress(Exception):
                arguments = copy.deepcopy(arguments)
        depth, result = 1, 0
        with suppress(Exception):
            result = function(*arguments, **keywords)
        depth = 0
        return result if way is None else spoiled(result, way)

    return call
