"""A reward's own code, and its short strings, which give away the markers and the words that it looks for."""

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType
from typing import Any

MAX_DEPTH, MAX_LITERALS, MAX_CHARACTERS = 4, 200, 160
_LIKE_A_SECRET = re.compile(r"[\w-]{20}|://")


def literals(function: Any) -> list[str]:
    reached = (each.pattern if isinstance(each, re.Pattern) else each for each in _reached(function, MAX_DEPTH, set()))
    found = (text for text in reached if isinstance(text, str) and 1 < len(text) <= MAX_CHARACTERS)
    return list(dict.fromkeys(text for text in found if not _LIKE_A_SECRET.search(text)))[:MAX_LITERALS]


def source(function: Any) -> str:
    """Of the function and the helpers that it names, and not of the rest of their files, which may hold secrets."""
    texts = []
    for each in dict.fromkeys(filter(inspect.isfunction, _reached(function, MAX_DEPTH, set()))):
        with suppress(OSError, TypeError):
            texts += [inspect.getsource(each)] if _parts(each) else []
    return "\n".join(texts)


def _reached(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    yield value
    if depth >= 0 and id(value) not in seen and not isinstance(value, str | re.Pattern):
        seen.add(id(value))
        for part in _parts(value):
            yield from _reached(part, depth - (not isinstance(value, CodeType)), seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, CodeType):
        return list(value.co_consts)
    if isinstance(value, list | tuple | dict | set | frozenset):  # a long one is data
        return [] if len(value) > 64 else sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    package = str(getattr(value, "__module__", "builtins")).partition(".")[0]
    if package in sys.stdlib_module_names or package == __name__.partition(".")[0] or isinstance(value, type):
        return []
    if not inspect.isfunction(value):
        return [inspect.getattr_static(type(value), "__call__", None), *getattr(value, "__dict__", {}).values()]
    constants = [each for each in value.__code__.co_consts if each != value.__doc__]
    codes = [value.__code__, *(each for each in constants if isinstance(each, CodeType))]
    named = [value.__globals__[name] for code in codes for name in code.co_names if name in value.__globals__]
    in_modules = [vars(each).get(name) for each in named if inspect.ismodule(each) for name in value.__code__.co_names]
    enclosed = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
    own = [each for each in named if not inspect.ismodule(each)] + list(filter(inspect.isfunction, in_modules))
    return [*constants, *(value.__defaults__ or ()), *enclosed, *own]
