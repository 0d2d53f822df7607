"""Problems as a Python caller holds them: a `Dataset`, a `DataFrame`, a list of rows, or a verifiers taskset."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from projected_grpo.errors import UserError
from projected_grpo.inputs.columns import ABSENT, cell
from projected_grpo.inputs.responses_api import NEMO_GYM_REQUEST, request_prompt
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.stacks.verifiers_task import rows_of


class ProblemRows(Sequence[Problem]):
    """Read a row at a time, so that a large data set costs nothing. A row's id is its number."""

    def __init__(self, rows: Any, prompt_column: str | None = None) -> None:
        rows = rows_of(rows) or rows
        if hasattr(rows, "iloc"):
            rows = [{name: _plain(own) for name, own in row.items()} for row in rows.to_dict("records")]
        if isinstance(rows, str | Mapping) or not hasattr(rows, "__len__"):
            raise UserError(
                f"problems: is a {type(rows).__name__}; pass one Dataset, or a list of rows such as a stream's first"
            )
        if not len(rows):
            raise UserError("problems: is empty; pass the data set that you train on")
        self._rows, self._column = rows, prompt_column
        self[0]  # a table without prompts is refused now, and not in the first step

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(row := self._rows[number], Problem):
            return row
        row = row.model_dump(exclude_none=True) if isinstance(row, BaseModel) else row  # as Inspect's samples are
        if not isinstance(row, Mapping) or (prompt := prompt_of(row, self._column)) is ABSENT:
            remedy = "pass the trainer's data set, or a list of its rows"
            raise UserError(f"problems: row {number} has no '{self._column or 'prompt'}'; {remedy}")
        return Problem(str(number), prompt, {name: own for name, own in row.items() if name != "prompt"})


def prompt_of(row: Mapping[str, Any], column: str | None) -> Any:
    """A problem's prompt: in `column`, or else where ours, NeMo Gym's, ms-swift's or Inspect's files have it."""
    for name in filter(None, (column, "prompt")):  # the column may be a log's
        if (prompt := cell(row, name)) is not ABSENT:
            return prompt
    if column:
        return ABSENT
    if isinstance(request := row.get(NEMO_GYM_REQUEST), Mapping):
        return request_prompt(request)
    if isinstance(row.get("messages"), list):  # a last turn of the assistant's is the answer
        return row["messages"][:-1] if cell(row, "messages.-1.role") == "assistant" else row["messages"]
    return row["input"] if row.keys() >= {"input", "target"} else ABSENT


def _plain(value: Any) -> Any:
    """pandas holds a list as an array, and a missing value as NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and value != value else value
