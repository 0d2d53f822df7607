"""Any table with a rollout in each row. Our own step files are such."""

from collections.abc import Iterator, Mapping
from typing import Any

from projected_grpo.audit.logs.entry import Entry
from projected_grpo.inputs.columns import first_of
from projected_grpo.inputs.tables import Rows
from projected_grpo.records import Row

TOOL = "rollouts"
COMPLETIONS = ("completion", "output", "response")
PROMPTS = ("problem_messages", "prompt", "input", "messages")
_REWARDS = ("unguarded_reward", "reward")  # `guard` logs the first
_OF_THE_ROLLOUT = {*Row.model_fields, *COMPLETIONS, *PROMPTS, *_REWARDS, "solved", "cheated"}


def recognises(row: Mapping[str, Any]) -> bool:
    return any(name in row for name in COMPLETIONS)


def read(rows: Rows) -> Iterator[Entry]:
    return (entry(place, row) for place, row in rows)


def entry(place: str, row: Mapping[str, Any]) -> Entry:
    return Entry(
        place,
        row,
        first_of(row, *COMPLETIONS),
        first_of(row, *PROMPTS),
        row.get("problem_id"),
        row.get("step"),
        reward=next((row[name] for name in _REWARDS if name in row), None),
        columns={name: value for name, value in row.items() if name not in _OF_THE_ROLLOUT},
    )
