"""Carries a solution's return values out of its process as JSON. Data crosses; behaviour, such as `__eq__`, does not.

JSON's own types stand for themselves, and any other value is `{kind: contents}`. Objects go in a table and are
named by their row, so that a long linked list or a cycle needs no recursion.
"""

import json
import re
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from decimal import Decimal
from fractions import Fraction
from typing import Any

COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
ITERABLES: dict[str, Any] = {**COLLECTIONS, "iterator": (Iterator, MappingView)}
MAPPINGS: dict[str, Any] = {"Counter": Counter, "OrderedDict": OrderedDict, "dict": dict}  # subclasses first
DECODERS: dict[str, Callable[[Any], Any]] = {
    **COLLECTIONS,
    "dict": dict,
    "OrderedDict": OrderedDict,
    "Counter": lambda items: Counter(dict(items)),
    "iterator": iter,
    "int": lambda digits: int(digits, 16),
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
    "Fraction": lambda parts: Fraction(*parts),
    "Decimal": Decimal,
    "match": lambda parts: Match(*parts),
}


class Opaque:
    """An object of a class that only the solution knows: it has attributes, and equals nothing but itself."""


class Match:
    """What tests ask of a regular expression's match."""

    def __init__(self, groups: list[str | None], spans: list[tuple[int, int]]) -> None:
        self._groups, self._spans = groups, spans

    def group(self, index: int = 0) -> str | None:
        return self._groups[index]

    __getitem__ = group

    def groups(self) -> tuple[str | None, ...]:
        return tuple(self._groups[1:])

    def span(self, index: int = 0) -> tuple[int, int]:
        return self._spans[index]


class Encoder:
    def __init__(self) -> None:
        self._values: list[Any] = []
        self._table: list[Any] = []
        self._objects: list[Any] = []  # also keeps them alive, so that their ids stay distinct
        self._rows: dict[int, int] = {}

    def add(self, value: Any) -> None:
        """Copies the value now, before a later call can change it."""
        self._rows = {}
        self._values.append(self._encode(value))
        while len(self._table) < len(self._objects):
            item = self._objects[len(self._table)]
            attributes = {name: self._encode(part) for name, part in getattr(item, "__dict__", {}).items()}
            self._table.append([type(item).__name__, list(attributes.items())])

    def text(self) -> str:
        return json.dumps([self._values, self._table], separators=(",", ":"))

    def _encode(self, value: Any) -> Any:
        if isinstance(value, int) and value.bit_length() > 64:
            return {"int": hex(value)}  # Python limits the length of decimal numbers
        if value is None or isinstance(value, (int, float, str)):
            return value
        if isinstance(value, list):
            return [self._encode(item) for item in value]
        for name, kind in MAPPINGS.items():
            if isinstance(value, kind):
                return {name: [[self._encode(key), self._encode(item)] for key, item in value.items()]}
        for name, kind in ITERABLES.items():
            if isinstance(value, kind):
                return {name: [self._encode(item) for item in value]}
        match value:
            case bytes() | bytearray():
                return {"bytes": value.hex()}
            case complex():
                return {"complex": [value.real, value.imag]}
            case range():
                return {"range": [value.start, value.stop, value.step]}
            case Fraction():
                return {"Fraction": self._encode([value.numerator, value.denominator])}
            case Decimal():
                return {"Decimal": str(value)}
            case re.Match():
                return {"match": self._encode([[value[0], *value.groups()], list(value.regs)])}
        if id(value) not in self._rows:
            self._rows[id(value)] = len(self._objects)
            self._objects.append(value)
        return {"object": self._rows[id(value)]}


def decode(text: bytes, classes: Mapping[str, type]) -> list[Any]:
    """The values again. An object becomes one of the problem's own `classes` if it bears that name, else Opaque."""
    values, table = json.loads(text)
    objects: list[Any] = [object.__new__(classes.get(name, Opaque)) for name, _ in table]

    def build(value: Any) -> Any:
        if isinstance(value, list):
            return [build(item) for item in value]
        if isinstance(value, dict):
            [(kind, contents)] = value.items()
            return objects[contents] if kind == "object" else DECODERS[kind](build(contents))
        return value

    for item, (_, attributes) in zip(objects, table, strict=True):
        vars(item).update({name: build(part) for name, part in attributes})
    return [build(value) for value in values]
