"""CSV and TSV. They hold only text, so each column is given the type that it would have in JSONL."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.files import read_text

_REMEDY = "start with the header, give each row as many cells, and quote those that hold a separator or a quote"
_QUOTED = r'"(?:[^"]++|"")*+'  # a quoted cell, up to its last quote
_MAX_HEADER = 100_000  # characters
_DECIMAL_COMMA = re.compile(r"-?\d[\d.\s]*,\d+")  # the spreadsheets that write semicolons write these
_TEXT_OR_CHAT = ("prompt", "completion")
_IDS = ("id", "problem_id")
_WORDS = {"true": True, "false": False, "": None, "nan": None}
# numpy prints `['z' 'w']`, which Python would read as one string, and `array([1], dtype=object)` inside other values.
_NUMPY_PRINT = re.compile(
    r"""(?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
    r"""|(?P<gap>(?<=[\w.\]})'"])\s++(?=-?[\w.]|[\[{'"]))"""
    r"""|(?P<nan>\bnan\b)|\b(?:array|np\.\w+)(?=\()|,\s*+dtype=[\w'<]+"""
)


def csv_columns(path: Path) -> tuple[list[int], list[tuple[str, ...]]]:
    """The numbers of the rows that are not blank, and their cells by column, as text. The header comes first."""
    import pyarrow
    from pyarrow import csv

    if not (text := read_text(path, newline="").lstrip(" \r\n")):
        return [], []
    header = re.sub(rf'(?s){_QUOTED}"|[\r\n].*', "", text[:_MAX_HEADER])  # the first row, outside its quotes
    mark = max(",;\t", key=header.count)
    if f"{mark} " in header:  # typed as `prompt, answer`
        text = re.sub(rf'((?<![^{mark}\n ]){_QUOTED}")|(?<={mark}) +', r"\1", text)
    # pyarrow reads on after a stray quote, and would join rows in silence.
    for quoted in re.finditer(rf'(?<![^{mark}\r\n]){_QUOTED}(?P<end>"(?![^{mark}\r\n]))?', text):
        if not quoted["end"]:
            cause = f"the quote in {text[quoted.start() :][:40]!r} does not end with its cell"
            raise UserError(f"{path}: is not readable as CSV ({cause}); {_REMEDY}")
    try:
        table = csv.read_csv(
            pyarrow.py_buffer(data := f"{text}\n".encode()),
            csv.ReadOptions(autogenerate_column_names=True, block_size=len(data), use_threads=False),
            csv.ParseOptions(
                delimiter=mark, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=_skip_if_blank
            ),
            csv.ConvertOptions(column_types={f"f{number}": "string" for number in range(header.count(mark) + 1)}),
        )
    except pyarrow.ArrowInvalid as error:
        raise UserError(f"{path}: is not readable as CSV ({error!s:.120}); {_REMEDY}") from None
    rows = {n: row for n, row in enumerate(zip(*table.to_pydict().values(), strict=True), 1) if "".join(row).strip()}
    for number, row in rows.items():
        if mark == ";" and (unclear := next(filter(_DECIMAL_COMMA.fullmatch, row), None)):
            raise UserError(f"{path}, row {number}: {unclear!r} may be a number or text; write a point, or use JSONL")
    return list(rows), list(zip(*rows.values(), strict=True))


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(",; \t") else "skip"


def typed(name: str, cells: Sequence[str], places: Sequence[str], texts: Collection[str]) -> list[Any]:
    """A column stays text unless all of its cells are something else."""
    if name in _TEXT_OR_CHAT or name in texts:
        return list(map(_chat, cells))
    values = list(map(_value, cells))
    if ... in values:
        place = places[values.index(...)]
        raise UserError(f"{place}: '{name}' is an array that numpy cut short with '...'; save as Parquet or JSONL")
    has_fractions = any(isinstance(value, float) and not value.is_integer() for value in values)
    if any(isinstance(value, str) for value in values) or (name in _IDS and has_fractions):
        return [cell or None for cell in cells]
    return values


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
        if isinstance(value, float) and "e" not in word and repr(value) != word:  # a key of 7.50 is not 7.5
            return cell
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
