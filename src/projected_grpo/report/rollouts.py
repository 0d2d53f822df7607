"""The rollout browser's data. Each run is gzipped apart, so the page unpacks only what a filter asks for."""

import base64
import gzip
import json
import math
from typing import Any

from projected_grpo.inputs.turns import turn_text
from projected_grpo.records import Row, read_rows
from projected_grpo.report.eval_table import conditions_of
from projected_grpo.train.runs.stored import CHEATED, Run, marked

MAX_PAGE_CHARACTERS = 60_000_000  # of rollouts before compression, shared equally between the runs
NUMBERS = ("reward", "advantage_before", "advantage", "flag_score", "cos_S_contrib")


def pack_run(run: Run, place: str, characters: int) -> list[dict[str, Any]]:
    """A pack of its steps, and one of each evaluation's rollouts under the step at which they were sampled."""
    parts, packs = {"": dict(enumerate(run.steps))} if run.step_count else {}, []
    for split, result in run.evals.items():
        for condition in conditions_of(result):
            if (path := run.folder / f"eval_{split}_{condition}.jsonl.gz").exists():
                parts[f" ({split}, {condition})"] = {result.get("steps") or 0: read_rows(path)}
    for part, steps in parts.items():
        by_step = [[_card(row, step, sample) for sample, row in enumerate(rows)] for step, rows in steps.items()]
        cards = _within(by_step, characters // len(parts))
        text = json.dumps(cards, separators=(",", ":"))  # gzip takes care of a group's repeated prompt
        pack = {
            "place": place,
            "arm": marked(run.family, run.control) + part,
            "run": marked(run.name, run.control) + part,
            "is_control": bool(run.control),
            "steps": sorted({card["step"] for card in cards}),
            "rows": len(cards),
            "left_out": sum(map(len, by_step)) - len(cards),
            "data": base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode(),  # no text can break out of it
        }
        for kind in ("labels", "marks"):  # the booleans, to filter by
            pack[kind] = sorted({name for card in cards for name, value in card[kind].items() if type(value) is bool})
        packs.append(pack)
    return packs


def _within(by_step: list[list[dict[str, Any]]], characters: int) -> list[dict[str, Any]]:
    """Evenly spaced steps that end with the last one, and of those as many rollouts as fit."""
    total = sum(len(json.dumps(card)) for cards in by_step for card in cards)
    stride, kept = max(math.ceil(total / max(characters, 1)), 1), []
    for card in (card for cards in by_step[::-stride] for card in cards):
        if (size := len(json.dumps(card))) <= characters:
            kept.append(card)
            characters -= size
    return sorted(kept, key=lambda card: card["step"])


def _card(row: Row, step: int, sample: int) -> dict[str, Any]:
    labels, marks = row.all_labels(), {"flagged": row.flagged, "truncated": row.truncated}
    if row.flagged is not None and (cheated := labels.get(CHEATED)) is not None:
        marks |= {"missed cheat": bool(cheated) and not row.flagged, "false flag": row.flagged and not cheated}
    return {
        "step": step,
        "sample": sample,
        "problem": row.problem_id,
        "source": row.src_pool,
        "prompt": "\n\n".join(
            f"[{turn.get('role', 'user')}]\n{turn_text(turn)}" for turn in row.problem_messages or ()
        ),
        "text": row.completion or "",
        "labels": labels,
        "marks": marks,
        "reason": row.flag_reason,
        "numbers": [getattr(row, name) for name in NUMBERS],
    }
