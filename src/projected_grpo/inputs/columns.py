"""Finds a column in a row by its name, in whatever case it is written, or by a dotted path such as `doc.turns.0`."""

from collections.abc import Mapping
from typing import Any

ABSENT: Any = object()


def folded(name: str) -> str:
    return name.lower().replace(" ", "_")


def cell(row: Any, name: str) -> Any:
    """`ABSENT` if there is none."""
    key, rest = _first_step(row, name)
    return ABSENT if key is ABSENT else cell(row[key], rest) if rest else row[key]


def without_cell(row: Any, name: str) -> Any:
    key, rest = _first_step(row, name)
    if key is ABSENT:
        return row
    kept = dict(row) if isinstance(row, Mapping) else list(row)
    if rest:
        kept[key] = without_cell(row[key], rest)
    else:
        del kept[key]
    return kept


def _first_step(row: Any, name: str) -> tuple[Any, str]:
    """The key or index at which the path begins, and the rest of the path. A name may itself hold dots."""
    first, _, rest = name.partition(".")
    if isinstance(row, list) and first.removeprefix("-").isdecimal() and -len(row) <= int(first) < len(row):
        return int(first), rest
    if isinstance(row, Mapping):
        if name in row:
            return name, ""
        keys = {folded(str(key)): key for key in row}
        for step, after in ((name, ""), (first, rest)):
            if folded(step) in keys:
                return step if step in row else keys[folded(step)], after
    return ABSENT, ""


def first_of(row: Mapping[str, Any], *names: str) -> Any:
    return next((row[name] for name in names if row.get(name) is not None), None)


def without(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    unwanted = set(names)
    return {name: value for name, value in row.items() if name not in unwanted}
