"""verifiers' `results.jsonl`, as its 0.1 releases write it."""

from collections.abc import Iterator, Mapping
from typing import Any

from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.inputs.columns import without
from projected_grpo.inputs.tables import Rows

TOOL = "verifiers"
_OF_THE_PROBLEM = ("answer", "info", "task")
_SIGNS = ("example_id", "generation_ms")


def recognises(row: Mapping[str, Any]) -> bool:
    return {"prompt", "completion", "reward"} <= row.keys() and any(name in row for name in _SIGNS)


def read(rows: Rows) -> Iterator[Entry | LeftOut]:
    """Its ids are not used: they count its own sample of the problems, and early releases misplace them."""
    for place, row in rows:
        if row.get("error") and not row["completion"]:
            yield LeftOut("rollouts that failed before the model wrote anything")
            continue
        metrics = row["metrics"] if isinstance(row.get("metrics"), dict) else None
        if metrics is None:  # early releases have them only among the other fields
            metrics = {name: value for name, value in row.items() if isinstance(value, float)}
        yield Entry(
            place,
            row,
            row["completion"],
            row["prompt"],
            step=row.get("step"),
            reward=row["reward"],
            by_function=metrics,
            columns={"answer": "", "info": {}} | {name: row[name] for name in _OF_THE_PROBLEM if name in row},
            # The rest is from the `state` that its rewards saw.
            extras=without(row, "prompt", "completion", "reward", "advantage", "metrics", *metrics, *_OF_THE_PROBLEM),
        )
