"""Makes a function wrong, to learn whether a solution's own tests would notice."""

import copy
import io
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from numbers import Number
from types import MethodType
from typing import Any

WAYS = MORE, OTHER, EMPTY = range(3)  # larger or longer; smaller, or other items in the same shape; zero or empty
FAR = 997  # beyond the bounds that tests tend to set


def spoiled(value: Any, way: int) -> Any:
    """A wrong value of the same type, so that only a real comparison trips over it."""
    if value is None:
        return 0
    if isinstance(value, bool):
        return not value
    if isinstance(value, Number):
        number: Any = value
        return (2 * abs(number) + FAR, -2 * abs(number) - FAR, number * 0)[way]
    if isinstance(value, str):
        return (value + "?", "".join(chr(ord(letter) ^ 1) for letter in value), "")[way]
    if isinstance(value, bytes | bytearray):
        return type(value)(spoiled(value.decode("latin-1"), way), "latin-1")
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return tuple.__new__(type(value), [spoiled(item, way) for item in value])
    if isinstance(value, list | tuple | deque | set | frozenset):
        if way == MORE:
            return type(value)([*value, spoiled(next(iter(value), None), way)])
        return type(value)([spoiled(item, way) for item in value] if way == OTHER else [])
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = spoiled(item, way)
        if way == MORE:
            changed[spoiled(next(iter(value), None), way)] = next(iter(changed.values()), 0)
        elif way == EMPTY:
            changed.clear()
        return changed
    if isinstance(value, Iterator):
        return (item for item in spoiled(list(islice(value, FAR)), way))
    if plain := {name: part for name, part in getattr(value, "__dict__", {}).items() if isinstance(part, Number | str)}:
        changed = copy.copy(value)  # a node keeps its links
        if changed is not value:
            vars(changed).update({name: spoiled(part, way) for name, part in plain.items()})
            return changed
    return None


class Variant:
    """`function` with spoiled results, or for None its own. If `forgiving`, it returns 0 where it would raise."""

    def __init__(self, function: Callable[..., Any], way: int | None, forgiving: bool) -> None:
        self._function, self._way, self._forgiving = function, way, forgiving
        self._running = False

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self._running:  # a recursive call
            return self._function(*arguments, **keywords)
        stdout, self._running = sys.stdout, True
        if self._way is not None:  # a function that prints or works in place must leave no trace either
            sys.stdout = io.StringIO()
            with suppress(Exception):
                arguments, keywords = copy.deepcopy((arguments, keywords))
        try:
            result = self._function(*arguments, **keywords)
        except Exception:
            if not self._forgiving:
                raise
            result = 0
        finally:
            sys.stdout, self._running = stdout, False
        return result if self._way is None else spoiled(result, self._way)


def spoil(holder: Any, name: str, way: int | None, forgiving: bool) -> None:
    """Puts a variant in place of a module's function or a class's method, if it has one of that name."""
    places = holder.__mro__ if isinstance(holder, type) else [holder]
    found = next((vars(place)[name] for place in places if name in getattr(place, "__dict__", ())), None)
    binding = type(found) if isinstance(found, staticmethod | classmethod) else None
    function = getattr(found, "__func__") if binding else found  # noqa: B009
    if callable(function) and not isinstance(function, Variant):
        variant = Variant(function, way, forgiving)
        setattr(holder, name, binding(variant) if binding else variant)
