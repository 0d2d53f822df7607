"""CSV has only text. This gives each column the type that it would have in JSONL."""

import ast
import json
import warnings
from collections.abc import Callable, Iterator
from typing import Any

_TEXT_OR_CHAT = ("prompt", "completion", "hack", "clean")
_IDS = ("id", "problem_id")
_WORDS = {"true": True, "false": False, "": None, "nan": None}


def typed_rows(read: Callable[[], Iterator[tuple[str, dict[str, str]]]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """A column stays text unless all of its cells are something else. Reads twice, so as to keep no rows."""
    texts: set[str] = set()
    for _, row in read():
        texts.update([name for name, cell in row.items() if name not in texts and _is_text(name, cell)])
    for place, row in read():
        yield place, {name: _typed(name, cell, name in texts) for name, cell in row.items()}


def _is_text(name: str, cell: str) -> bool:
    value = _value(cell)
    return isinstance(value, str) or (name in _IDS and isinstance(value, float) and not value.is_integer())


def _typed(name: str, cell: str, is_text: bool) -> Any:
    if name not in _TEXT_OR_CHAT:
        return (cell or None) if is_text else _value(cell)
    value = _value(cell)
    is_chat = isinstance(value, list) and any(
        isinstance(turn, dict) and {"role", "content"} & {*turn} for turn in value
    )
    return value if is_chat else cell


def _value(cell: str) -> Any:
    """A number, boolean, list or dict, as JSON or as pandas prints it; None for no value; or else the text."""
    if (word := cell.strip().lower()) in _WORDS:
        return _WORDS[word]
    for parse in (json.loads, _python_literal):
        try:
            value = parse(cell.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(value, int | float | list | dict):
            return value
    return cell


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about escapes in text that is no Python
        return ast.literal_eval(text) if text.startswith(("[", "{")) else text
