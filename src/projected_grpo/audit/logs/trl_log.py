"""TRL's `completions/completions_STEP.parquet`, from `log_completions=True`.

After `completion` come a column for each reward function, those of `log_extra`, and `advantage`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from projected_grpo.audit.logs import table_log
from projected_grpo.audit.logs.entry import Entry, without
from projected_grpo.files import read_objects
from projected_grpo.inputs.tables import Rows
from projected_grpo.records import in_number_order

TOOL = "TRL"


def recognises(row: Mapping[str, Any]) -> bool:
    return list(row)[:3] == ["step", "prompt", "completion"] and "advantage" in row


def read(rows: Rows) -> Iterator[Entry]:
    for place, row in rows:
        entry, first_function = table_log.entry(place, row), list(row)[3]
        # TRL logs a step's rollouts after its update, when `global_step` has gone up by one.
        entry = replace(entry, step_offset=-1, columns=without(entry.columns, first_function))
        if "unguarded_reward" not in row:
            own = without(row, "step", "prompt", "completion", "advantage")
            numbers = {name: value for name, value in own.items() if isinstance(value, float | None)}
            entry = replace(entry, by_function=numbers, reward=row[first_function] if len(numbers) == 1 else None)
        yield entry


def planned_steps(output_dir: Path) -> Any:
    states = in_number_order(output_dir.glob("checkpoint-*/trainer_state.json"))
    return next(read_objects(states[-1]), ("", {}))[1].get("max_steps") if states else None
