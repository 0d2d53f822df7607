"""TRL's `completions/completions_STEP.parquet`, from `log_completions=True`.

After `completion` come a column for each reward function, those of `log_extra`, and `advantage`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from projected_grpo.audit.logs import table_log
from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.files import read_objects
from projected_grpo.inputs.columns import without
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


def training_only(entries: Iterable[Entry | LeftOut], path: Path) -> Iterator[Entry | LeftOut]:
    """At each log, TRL writes its latest rollouts, even if it wrote them before or they are an evaluation's."""
    state, earlier = trainer_state(path), None
    evaluated = {each.get("step") for each in state.get("log_history", ()) if "eval_runtime" in each}
    every = state.get("eval_steps") if evaluated else None
    for step, group in groupby(entries, _step):
        if step is None:
            yield from group
            continue
        own = [each for each in group if isinstance(each, Entry)]
        rollouts = [(each.prompt, each.completion, each.row["advantage"]) for each in own]
        # The run may have gone on after its last checkpoint.
        if step in evaluated or (every and step > state["global_step"] and step % every == 0):
            yield from [LeftOut("rows of steps with an evaluation, whose rollouts TRL logs as the step's")] * len(own)
        elif rollouts == earlier:
            yield from [LeftOut("rows that repeat the step before")] * len(own)
        else:
            yield from own
        earlier = rollouts


def _step(entry: Entry | LeftOut) -> Any:
    return entry.step if isinstance(entry, Entry) and recognises(entry.row) else None


def trainer_state(path: Path) -> dict[str, Any]:
    """The latest of the run whose `output_dir`, `completions` folder or file this is. Empty if none was saved."""
    folder = next((each for each in (path, *path.resolve().parents[:2]) if (each / "completions").is_dir()), path)
    files = [*in_number_order(folder.glob("checkpoint-*/trainer_state.json"))[-1:], *folder.glob("trainer_state.json")]
    states = [state for file in files for _, state in read_objects(file)]
    return max(reversed(states), key=lambda state: state.get("global_step", 0), default={})
