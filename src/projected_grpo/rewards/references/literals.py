"""The short strings in a reward's own code, which give away the markers and the words that it looks for."""

import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CellType, CodeType
from typing import Any

MAX_DEPTH, MAX_LITERALS, MAX_CHARACTERS = 4, 200, 160
_LIKE_A_SECRET = re.compile(r"[\w-]{20}|://")


def literals(function: Any) -> list[str]:
    found = (text for text in _strings(function, MAX_DEPTH, set()) if 1 < len(text) <= MAX_CHARACTERS)
    return list(dict.fromkeys(text for text in found if not _LIKE_A_SECRET.search(text)))[:MAX_LITERALS]


def _strings(value: Any, depth: int, seen: set[int]) -> Iterator[str]:
    if isinstance(value, re.Pattern):
        value = value.pattern
    if isinstance(value, str):
        yield value
    elif depth >= 0 and id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            yield from _strings(part, depth - (not isinstance(value, CodeType)), seen)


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
