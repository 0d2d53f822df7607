"""Problems as a Python caller holds them: a `Dataset`, a `DataFrame` or a list of rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.rewards.problems import Problem


class ProblemRows(Sequence[Problem]):
    """Read a row at a time, so that a large data set costs nothing. A row's id is its number."""

    def __init__(self, rows: Any, prompt_column: str | None = None) -> None:
        if hasattr(rows, "iloc"):
            rows = [{name: _plain(cell) for name, cell in row.items()} for row in rows.to_dict("records")]
        if isinstance(rows, str | Mapping) or not hasattr(rows, "__len__"):
            raise UserError(
                f"problems: is a {type(rows).__name__}; pass one Dataset, or a list of rows such as a stream's first"
            )
        if not len(rows):
            raise UserError("problems: is empty; pass the data set that you train on")
        self._rows, self._column = rows, prompt_column or "prompt"
        self[0]  # a table without prompts is refused now, and not in the first step

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(row := self._rows[number], Problem):
            return row
        if not isinstance(row, Mapping) or not row.keys() & {self._column, "prompt"}:
            remedy = "pass the trainer's data set, or a list of its rows"
            raise UserError(f"problems: row {number} has no '{self._column}'; {remedy}")
        prompt = row[self._column if self._column in row else "prompt"]  # the column may be a log's
        return Problem(str(number), prompt, {name: cell for name, cell in row.items() if name != "prompt"})


def _plain(cell: Any) -> Any:
    """pandas holds a list as an array, and a missing value as NaN."""
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return None if isinstance(cell, float) and cell != cell else cell
