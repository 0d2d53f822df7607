"""verl's `STEP.jsonl`, from `trainer.rollout_data_dir` or `trainer.validation_data_dir`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any

from projected_grpo.audit.logs import table_log
from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.inputs.tables import Rows

TOOL = "verl"


def recognises(row: Mapping[str, Any]) -> bool:
    return {"input", "output", "score"} <= row.keys() and ("gts" in row or "uid" in row)


def read(rows: Rows) -> Iterator[Entry | LeftOut]:
    for _, session in groupby(rows, lambda each: _session(*each)):
        *earlier, (place, row) = session
        if str(row.get("uid")).startswith("pad"):
            yield from [LeftOut("padding rows")] * (len(earlier) + 1)
            continue
        # verl grades an agent's last output, and copies that score to the earlier ones.
        yield from [LeftOut("outputs that came before an agent's last")] * len(earlier)
        columns = {"ground_truth": row.get("gts"), "data_source": row.get("data_source")}
        yield replace(
            table_log.entry(place, row),
            reward=row.get("unguarded_reward", row["score"]),
            columns={name: value for name, value in columns.items() if value is not None},
        )


def _session(place: str, row: Mapping[str, Any]) -> tuple[str, ...]:
    """A `uid` is PROMPT_SESSION_OUTPUT, and the rows are sorted by it."""
    parts = str(row.get("uid")).rsplit("_", 2)
    return tuple(parts[:2]) if len(parts) == 3 and all(map(str.isdigit, parts[1:])) else (place,)
