"""A user's table, whatever its format, as one dict for each row."""

import gzip
import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.files import open_text, read_objects
from projected_grpo.inputs.columns import folded
from projected_grpo.inputs.csv_file import csv_columns, typed

Rows = Iterator[tuple[str, dict[str, Any]]]  # each with its place, for error messages

_KINDS = ("json", "jsonl", "ndjson", "parquet", "csv", "tsv")
_OUR_COLUMNS = ("prompt", "id", "split", "completion", "problem_id", "step", "reward")
_PARQUET_BATCH = 256  # rows
_INDEX_COLUMN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # as pandas writes its row numbers


def read_table(path: Path, any_length: bool = True, texts: tuple[str, ...] = ()) -> Rows:
    """JSONL and Parquet stream; JSON and CSV are read whole. Without `any_length`, the size limit holds for JSONL too.

    `texts` names further columns of text or messages. They may have capitals, and CSV never makes numbers of them.
    """
    kind = _kind(path)
    if kind in ("csv", "tsv"):
        rows = _csv_rows(path, texts)
    elif kind == "parquet":
        rows = ((f"{path}, row {number}", row) for number, row in enumerate(_parquet_rows(path), 1))
    else:
        rows = read_objects(path, any_length)
    return ((place, _tidy(row, texts)) for place, row in rows)


def is_table(path: Path) -> bool:
    return _kind(path) in _KINDS and not path.name.startswith(".")


def is_hub_id(source: str) -> bool:
    """`owner/name` or `owner/name:config`, unless it looks like a path: a mistyped one must not go to the hub."""
    path = Path(source)
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", source)) and not (
        _kind(path) in _KINDS or path.parent.exists()
    )


def read_hub(source: str) -> dict[str, Rows]:
    """A data set's rows, by split."""
    import datasets  # slow to import

    name, _, config = source.partition(":")
    try:
        splits = datasets.load_dataset(name, config or None)
    except Exception as error:  # those of the network, the hub and each format share no base
        remedy = "check the name, and add :CONFIG if it has several"
        raise UserError(f"{source}: is no file, and does not load from the hub ({_cause(error)}); {remedy}") from None

    def rows(split: str) -> Rows:
        for number, row in enumerate(splits[split], 1):
            yield f"{source}, {split} row {number}", _tidy(row)

    return {str(split): rows(split) for split in splits}


def _kind(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").rpartition(".")[2]


def _tidy(row: Mapping[str, Any], texts: tuple[str, ...] = ()) -> dict[str, Any]:
    return {
        name: None if isinstance(value, float) and math.isnan(value) else value
        for name, value in zip(_column_names(tuple(row), texts), row.values(), strict=True)
        if name
    }


@lru_cache(maxsize=64)
def _column_names(written: tuple[str, ...], texts: tuple[str, ...]) -> list[str | None]:
    """Without spaces around them, and ours as we spell them. None for a column to leave out."""
    names = [name.strip() for name in written]
    ours = {folded(name): name for name in (*_OUR_COLUMNS, *texts) if name not in names}
    return [None if _INDEX_COLUMN.fullmatch(name) else ours.get(folded(name), name) for name in names]


def _csv_rows(path: Path, texts: tuple[str, ...]) -> Rows:
    numbers, cells = csv_columns(path)
    names = _column_names(tuple(column[0] for column in cells), texts)
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise UserError(f"{path}: has two columns called {twice!r}; rename one")
    places = [f"{path}, row {number}" for number in numbers[1:]]
    columns = {name: typed(name, column[1:], places, texts) for name, column in zip(names, cells, strict=True) if name}
    for index, place in enumerate(places):
        yield place, {name: column[index] for name, column in columns.items()}


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with open_text(path):  # names a missing file
        pass
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            with_json = [field for field in table.schema_arrow if "arrow.json" in str(field.type)]
            for batch in table.iter_batches(_PARQUET_BATCH, use_threads=False):
                for row in batch.to_pylist():
                    yield row | {field.name: _json_decoded(row[field.name], field.type) for field in with_json}
    except (OSError, EOFError, ValueError, pyarrow.ArrowException) as error:
        raise UserError(f"{path}: is not readable as Parquet ({_cause(error)}); save it again") from None


def _json_decoded(value: Any, kind: Any) -> Any:
    """`datasets`, and so TRL, stores values of mixed shapes as JSON text: turns with and without tool calls are."""
    if isinstance(value, str) and getattr(kind, "extension_name", None) == "arrow.json":
        return json.loads(value)
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_json_decoded(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {name: _json_decoded(item, kind.field(name).type) for name, item in value.items()}
    return value


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
