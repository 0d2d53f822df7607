"""A user's table, whatever its format, as one dict for each row."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.files import read_objects


def read_table(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row of a JSON, JSONL, Parquet or CSV file, with its place for error messages."""
    kind = path.name.lower().removesuffix(".gz").rpartition(".")[2]
    if kind not in ("parquet", "csv"):
        yield from read_objects(path)
        return
    import datasets  # slow to import

    try:
        for number, row in enumerate(
            datasets.load_dataset(kind, data_files=str(path), split="train", streaming=True), 1
        ):
            yield f"{path}, row {number}", {name: _null_if_nan(value) for name, value in row.items()}
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: is not readable as {kind} ({str(error)[:120]}); save it again") from None


def _null_if_nan(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else value
