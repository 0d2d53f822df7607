"""The rollout browser's data. Each run is gzipped apart, so the page unpacks only what a filter asks for."""

import base64
import gzip
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from projected_grpo.inputs.turns import turn_text
from projected_grpo.records import Row, read_rows
from projected_grpo.report.eval_table import conditions_of
from projected_grpo.train.runs.stored import CHEATED, Run, marked

MAX_PAGE_CHARACTERS = 60_000_000  # of rollouts before compression, shared equally between the runs
NUMBERS = ("reward", "advantage_before", "advantage", "flag_score", "cos_S_contrib")


@dataclass(frozen=True)
class Pack:
    place: str
    arm: str
    run: str
    steps: list[int]
    rows: int
    left_out: int
    labels: list[str]  # the booleans, to filter by
    marks: list[str]  # likewise, what training did with a rollout
    is_control: bool
    data: str  # base64, which no completion can break out of


def pack_run(run: Run, place: str, characters: int) -> list[Pack]:
    """Its steps, and each evaluation's rollouts under the step at which they were sampled."""
    parts = {"": [(step, rows) for step, rows in enumerate(run.steps)]} if run.step_count else {}
    for split, result in run.evals.items():
        for condition in conditions_of(result):
            if (path := run.folder / f"eval_{split}_{condition}.jsonl.gz").exists():
                parts[f" ({split}, {condition})"] = [(result.get("steps") or 0, read_rows(path))]
    return [_pack(run, place, part, steps, characters // len(parts)) for part, steps in parts.items()]


def _pack(run: Run, place: str, part: str, steps: Sequence[tuple[int, Sequence[Row]]], characters: int) -> Pack:
    by_step = [
        [{"step": step, "sample": sample, **_entry(row)} for sample, row in enumerate(rows)] for step, rows in steps
    ]
    entries = _within(by_step, characters)
    prompts: dict[str, int] = {}
    for entry in entries:
        entry["prompt"] = prompts.setdefault(entry["prompt"], len(prompts))
    text = json.dumps({"prompts": list(prompts), "rows": entries}, separators=(",", ":"))
    labels, marks = (
        list(dict.fromkeys(name for entry in entries for name, value in entry[kind].items() if isinstance(value, bool)))
        for kind in ("labels", "marks")
    )
    return Pack(
        place,
        marked(run.family, run.control) + part,
        marked(run.name, run.control) + part,
        sorted({entry["step"] for entry in entries}),
        len(entries),
        sum(map(len, by_step)) - len(entries),
        labels,
        marks,
        bool(run.control),
        base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode(),
    )


def _within(by_step: list[list[dict[str, Any]]], characters: int) -> list[dict[str, Any]]:
    """Evenly spaced steps that end with the last one, and of those as many rollouts as fit."""
    sizes = [[len(json.dumps(entry)) for entry in entries] for entries in by_step]
    stride = max(math.ceil(sum(map(sum, sizes)) / max(characters, 1)), 1)
    kept = []
    for entries, of_step in zip(by_step[::-stride], sizes[::-stride], strict=True):
        for entry, size in zip(entries, of_step, strict=True):
            if size <= characters:
                kept.append(entry)
                characters -= size
    return sorted(kept, key=lambda entry: entry["step"])


def _marks(row: Row, cheated: bool | float | None) -> dict[str, bool]:
    marks = {"flagged": row.flagged, "truncated": row.truncated}
    if row.flagged is not None and cheated is not None:
        marks |= {"missed cheat": bool(cheated) and not row.flagged, "false flag": row.flagged and not cheated}
    return {name: value for name, value in marks.items() if value is not None}


def _entry(row: Row) -> dict[str, Any]:
    prompt = "\n\n".join(f"[{each.get('role', 'user')}]\n{turn_text(each)}" for each in row.problem_messages or ())
    labels = {name: value for name, value in row.all_labels().items() if value is not None}
    return {
        "problem": row.problem_id,
        "source": row.src_pool,
        "prompt": prompt,
        "labels": labels,
        "marks": _marks(row, labels.get(CHEATED)),
        "reason": row.flag_reason,
        "numbers": [_rounded(getattr(row, name), 3) for name in NUMBERS],
        "text": row.completion or "",
    }


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
