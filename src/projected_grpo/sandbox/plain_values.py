"""Carries a solution's return values out of its process as JSON. Data crosses; behaviour, such as `__eq__`, does not.

JSON's own types stand for themselves, and any other value is `{kind: contents}`. Objects go in a table and are
named by their row, so that a long linked list or a cycle needs no recursion.
"""

import json
import re
import sys
from array import array
from collections import Counter, OrderedDict, UserList, UserString, deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, Sequence, Set, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from types import MemberDescriptorType
from typing import Any

MAPPINGS: dict[str, Any] = {"Counter": Counter, "OrderedDict": OrderedDict, "dict": Mapping}  # subclasses first
ITERABLES: dict[str, Any] = {
    "tuple": tuple,
    "frozenset": frozenset,
    "deque": deque,
    "keys": KeysView,
    "items": ItemsView,
    "values": ValuesView,
    "set": Set,
    "iterator": Iterator,
}
MOMENTS: dict[str, Any] = {"datetime": datetime, "date": date, "time": time}


def _mapping(pairs: list[Any]) -> dict[Any, Any]:
    return {key: item for key, item in pairs}  # noqa: C416 (dict() would unroll a forged pair that is a huge range)


# A solution can forge their arguments, so none may do more work than the arguments' text is long.
DECODERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "frozenset": frozenset,
    "deque": deque,
    "keys": lambda items: dict.fromkeys(items).keys(),
    "items": lambda pairs: _mapping(pairs).items(),
    "values": lambda items: dict(enumerate(items)).values(),
    "set": set,
    "iterator": iter,
    "dict": _mapping,
    "OrderedDict": lambda pairs: OrderedDict(_mapping(pairs)),
    "Counter": lambda pairs: Counter(_mapping(pairs)),
    "SortedList": lambda items: SortedItems(items),
    "array": lambda parts: array(parts[0], parts[1:]),
    "int": lambda digits: int(digits, 16),
    "bytes": bytes.fromhex,
    "bytearray": bytearray.fromhex,
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
    "Fraction": lambda parts: Fraction(parts[0], int.__index__(parts[1])),
    "Decimal": Decimal,
    "timedelta": lambda parts: timedelta(*parts),
    **{name: kind.fromisoformat for name, kind in MOMENTS.items()},
    "match": lambda parts: Match(*parts),
}


class SortedItems(list[Any]):
    """Like a SortedList, it equals any sequence of the same items."""

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __ne__(self, other: Any) -> bool:
        return not self == other


class Record(tuple[Any, ...]):
    """A named tuple of a class that only the solution knows."""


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
            attributes = {name: self._encode(part) for name, part in _attributes(item).items()}
            self._table.append([type(item).__name__, list(attributes.items())])

    def text(self) -> str:
        return json.dumps([self._values, self._table], separators=(",", ":"))

    def _encode(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return {"enum": [type(value).__name__, value.name, self._encode(value.value), isinstance(value, int | str)]}
        if isinstance(value, int) and value.bit_length() > 64:
            return {"int": hex(value)}  # Python limits the length of decimal numbers
        if value is None or isinstance(value, (int, float, str)):
            return value
        if isinstance(value, list) or isinstance(value, UserList):  # noqa: SIM101 (the second test is slow)
            return [self._encode(item) for item in value]
        if type(value) is tuple:
            return {"tuple": [self._encode(item) for item in value]}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            fields = [[name, self._encode(item)] for name, item in zip(value._fields, value, strict=True)]
            return {"record": [type(value).__name__, fields]}
        sorted_list: Any = getattr(sys.modules.get("sortedcontainers"), "SortedList", ())
        if isinstance(value, sorted_list):
            return {"SortedList": [self._encode(item) for item in value]}
        for name, kind in MAPPINGS.items():
            if isinstance(value, kind):
                return {name: [[self._encode(key), self._encode(item)] for key, item in value.items()]}
        for name, kind in ITERABLES.items():
            if isinstance(value, kind):
                return {name: [self._encode(item) for item in value]}
        for name, kind in MOMENTS.items():
            if isinstance(value, kind):
                return {name: value.isoformat()}
        match value:
            case bytes():
                return {"bytes": value.hex()}
            case bytearray():
                return {"bytearray": value.hex()}
            case UserString():
                return value.data
            case array():
                return {"array": self._encode([value.typecode, *value])}
            case timedelta():
                return {"timedelta": [value.days, value.seconds, value.microseconds]}
            case complex():
                return {"complex": [value.real, value.imag]}
            case range():
                return {"range": self._encode([value.start, value.stop, value.step])}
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


def _attributes(item: Any) -> dict[str, Any]:
    slots = [
        name for kind in type(item).__mro__ if "__slots__" in vars(kind) for name in vars(kind) if _is_slot(kind, name)
    ]
    return {**getattr(item, "__dict__", {}), **{name: getattr(item, name) for name in slots if hasattr(item, name)}}


def _is_slot(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), MemberDescriptorType)


def _fill(item: Any, attributes: dict[str, Any]) -> Any:
    for name, part in attributes.items():
        if _is_slot(type(item), name):
            object.__setattr__(item, name, part)
        else:
            vars(item)[name] = part
    return item


def _record(classes: Mapping[str, type], name: str, pairs: list[Any]) -> tuple[Any, ...]:
    fields, kind = _mapping(pairs), classes.get(name)
    if kind and issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    return _fill(Record(fields.values()), fields)


def _member(classes: Mapping[str, type], kind_name: str, name: str, value: Any, equals_its_value: bool) -> Any:
    if (kind := classes.get(kind_name)) and issubclass(kind, Enum):
        return kind[name] if name in kind.__members__ else kind(value)
    return value if equals_its_value else _fill(Opaque(), {"name": name, "value": value})


NAMED: dict[str, Callable[..., Any]] = {"record": _record, "enum": _member}


def decode(text: bytes, classes: Mapping[str, type]) -> list[Any]:
    """The values again. An object becomes one of the problem's own `classes` if it bears that name, else Opaque."""
    values, table = json.loads(text)
    objects: list[Any] = [object.__new__(classes.get(name, Opaque)) for name, _ in table]

    def build(value: Any) -> Any:
        if isinstance(value, list):
            return [build(item) for item in value]
        if not isinstance(value, dict):
            return value
        [(kind, contents)] = value.items()
        if kind == "object":
            return objects[contents]
        if isinstance(contents, dict):
            raise ValueError("contents are a list or text")
        if kind in NAMED:
            return NAMED[kind](classes, *build(contents))
        return DECODERS[kind](build(contents))

    # Parts before wholes, since a set needs the hash of what it holds.
    for item, (_, attributes) in zip(reversed(objects), reversed(table), strict=True):
        _fill(item, {name: build(part) for name, part in attributes})
    return [build(value) for value in values]


def are_equal(text: bytes, expected: list[Any]) -> bool:
    try:
        return decode(text, classes={}) == expected
    except Exception:  # the solution wrote these bytes, so any fault in them is a wrong answer
        return False


def encode(values: Sequence[Any]) -> bytes:
    encoder = Encoder()
    for value in values:
        encoder.add(value)
    return encoder.text().encode()
