"""CSV has only text. This gives each column the type that it would have in JSONL."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

from projected_grpo.errors import UserError

_TEXT_OR_CHAT = ("prompt", "completion")
_IDS = ("id", "problem_id")
_WORDS = {"true": True, "false": False, "": None, "nan": None}
# numpy prints `['z' 'w']`, which Python would read as one string, and `array([1], dtype=object)` inside other values.
_NUMPY_PRINT = re.compile(
    r"""(?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
    r"""|(?P<gap>(?<=[\w.\]})'"])\s++(?=-?[\w.]|[\[{'"]))"""
    r"""|(?P<nan>\bnan\b)|\b(?:array|np\.\w+)(?=\()|,\s*+dtype=[\w'<]+"""
)


def typed_rows(
    read: Callable[[], Iterator[tuple[str, dict[str, str]]]], texts: Collection[str] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """A column stays text unless all of its cells are something else. Reads twice, so as to keep no rows."""
    chats, found = {*_TEXT_OR_CHAT, *texts}, set[str]()
    for place, row in read():
        found.update([name for name in row.keys() - found - chats if _is_text(place, name, row[name])])
    for place, row in read():
        cells = row.items()
        yield place, {n: _chat(c) if n in chats else (c or None) if n in found else _value(c) for n, c in cells}


def _is_text(place: str, name: str, cell: str) -> bool:
    value = _value(cell)
    if value is ...:
        raise UserError(f"{place}: '{name}' is an array that numpy cut short with '...'; save as Parquet or JSONL")
    return isinstance(value, str) or (name in _IDS and isinstance(value, float) and not value.is_integer())


def _chat(cell: str) -> Any:
    """Messages, or an API's response. Any other JSON is what somebody wrote, and stays text."""
    value: Any = _value(cell) if cell.lstrip().startswith(("[", "{")) else cell
    if isinstance(value, list):
        return value if any(isinstance(turn, dict) and {"role", "content"} & {*turn} for turn in value) else cell
    if not isinstance(value, dict):
        return cell
    is_response = "model" in value and "id" in value and ("choices" in value or "output" in value)
    return value if is_response or (value.get("role") == "assistant" and "content" in value) else cell


def _value(cell: str) -> Any:
    """A number, boolean, list or dict, as JSON or as pandas prints it; None for no value; or else the text."""
    if (word := cell.strip().lower()) in _WORDS:
        return _WORDS[word]
    for parse in (json.loads, _python_literal):
        try:
            value = parse(cell.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if value is ... or isinstance(value, int | float | list | dict):
            return value
    return cell


def _python_literal(text: str) -> Any:
    """`...` for an array whose middle numpy left out."""
    if not text.startswith(("[", "{")):
        return text
    source = _NUMPY_PRINT.sub(lambda m: m["string"] or ("," if m["gap"] else "None" if m["nan"] else ""), text)
    with warnings.catch_warnings(action="ignore"):  # about escapes in text that is no Python
        tree = ast.parse(source, mode="eval")
    value = ast.literal_eval(tree)
    if any(isinstance(node, ast.Constant) and node.value is ... for node in ast.walk(tree)):
        return text if source == text else ...
    return value
