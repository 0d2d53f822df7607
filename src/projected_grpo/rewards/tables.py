"""A user's table, whatever its format, as one dict for each row."""

import csv
import logging
import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.files import open_text, read_objects
from projected_grpo.rewards.csv_cells import typed_rows

Rows = Iterator[tuple[str, dict[str, Any]]]  # each with its place, for error messages

_KINDS = ("json", "jsonl", "ndjson", "parquet", "csv", "tsv")
_OUR_COLUMNS = ("prompt", "id", "split", "completion", "problem_id", "step", "reward")
_DECIMAL_COMMA = re.compile(r"-?\d[\d.\s]*,\d+")  # the spreadsheets that write semicolons write these
_INDEX_COLUMN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # as pandas writes its row numbers


def read_table(path: Path, any_length: bool = True) -> Rows:
    """Streams a JSON, JSONL, Parquet or CSV file. Without `any_length`, the size limit holds for a whole JSON file."""
    kind = _kind(path)
    if kind in ("csv", "tsv"):
        rows = typed_rows(lambda: _csv_rows(path))
    elif kind == "parquet":
        rows = ((f"{path}, row {number}", row) for number, row in enumerate(_streamed(path, "Parquet"), 1))
    else:
        rows = read_objects(path, any_length)
    return ((place, _tidy(row)) for place, row in rows)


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


def _tidy(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: None if isinstance(value, float) and math.isnan(value) else value
        for name, value in zip(_column_names(tuple(row)), row.values(), strict=True)
        if name
    }


@lru_cache(maxsize=64)
def _column_names(written: tuple[str, ...]) -> list[str | None]:
    """Without spaces around them, and ours in lower case. None for a column to leave out."""
    names = [name.strip() for name in written]
    ours = set(_OUR_COLUMNS) - set(names)
    return [None if _INDEX_COLUMN.fullmatch(name) else name.lower() if name.lower() in ours else name for name in names]


def _csv_rows(path: Path) -> Rows:
    """With every cell as text, since pandas would read the prompt `007` as 7 and `NA` as nothing."""
    with open_text(path) as file:
        first = next((line for line in file if line.strip()), "")[:100_000]
    if not first:
        return
    import datasets

    widths = {mark: len(next(csv.reader([first], delimiter=mark))) for mark in ",;\t"}
    mark = max(widths, key=widths.__getitem__)
    features = datasets.Features({str(number): datasets.Value("string") for number in range(widths[mark])})
    # The header is read as a row: pandas would rename a repeated name, and shift the cells of a row that is too long.
    options = {"sep": mark, "header": None, "names": list(features), "features": features, "na_filter": False}
    options["skipinitialspace"] = f"{mark} " in first  # typed as `prompt, answer`
    names: list[str | None] = []
    for number, row in enumerate(_streamed(path, "CSV", **options), 1):
        cells = [cell or "" for cell in row.values()]
        if not "".join(cells).strip():
            continue
        if mark == ";" and (unclear := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
            raise UserError(f"{path}, row {number}: {unclear!r} may be a number or text; write a point, or use JSONL")
        if names:
            yield f"{path}, row {number}", {name: cell for name, cell in zip(names, cells, strict=True) if name}
            continue
        names = _column_names(tuple(cells))
        if twice := next((name for name in names if name and names.count(name) > 1), None):
            raise UserError(f"{path}: has two columns called {twice!r}; rename one")


def _streamed(path: Path, kind: str, **options: Any) -> Iterator[dict[str, Any]]:
    """`load_dataset` would report each use to a server, even for a local file, and these readers do not."""
    with open_text(path):  # names a missing file
        pass
    import datasets
    import pyarrow

    logging.getLogger("datasets.packaged_modules").setLevel(logging.CRITICAL)  # it logs what it then raises
    read = datasets.IterableDataset.from_csv if kind == "CSV" else datasets.IterableDataset.from_parquet
    with TemporaryDirectory() as folder:
        # `datasets` reads a name as a pattern, so it gets a plain one.
        link = Path(folder, f"table.{kind.lower()}{'.gz' * (path.suffix.lower() == '.gz')}")
        link.symlink_to(path.resolve())
        try:
            yield from read(str(link), cache_dir=folder, **options)
        except UnicodeDecodeError:
            raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
        except (OSError, EOFError, ValueError, pyarrow.ArrowException) as error:
            remedy = "start with the header, and quote cells that hold a separator" if options else "save it again"
            raise UserError(f"{path}: is not readable as {kind} ({_cause(error)}); {remedy}") from None


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
