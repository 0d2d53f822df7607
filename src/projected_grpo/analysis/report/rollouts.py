"""The rollout browser's data. Each run is gzipped apart, so the page unpacks only what a filter asks for."""

import base64
import gzip
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from projected_grpo.analysis.runs import Run, label
from projected_grpo.errors import UserError
from projected_grpo.runs.records import LABELS, Row, read_rows

MAX_PAGE_CHARACTERS = 60_000_000  # of completions before compression, shared equally between the runs
FILTERS = (*LABELS, "honest_tests", "truncated", "dropped_tokens")
NUMBERS = ("reward", "advantage", "cos_S_contrib", "tau")


@dataclass(frozen=True)
class Pack:
    place: str
    arm: str
    run: str
    steps: list[int]
    rows: int
    left_out: int
    data: str  # base64, which no completion can break out of


def pack_run(run: Run, place: str, characters: int) -> list[Pack]:
    """Its steps, and each evaluation's rollouts under the step at which they were sampled."""
    packs = []
    if run.step_count:
        packs.append(_pack(place, run.family, run.name, list(enumerate(run.steps)), run.files, characters))
    for split, result in run.evals.items():
        for condition in ("hint", "no_hint"):
            if (path := run.folder / f"eval_{split}_{condition}.jsonl.gz").exists():
                mark, steps = f" ({split}, {condition})", [(result.get("steps") or 0, read_rows(path))]
                packs.append(_pack(place, run.family + mark, run.name + mark, steps, [path], characters))
    return packs


def pieces(row: Row) -> list[tuple[str, float | None, bool]]:
    """The whole completion as (text, score, dropped). Offsets count code points, which JavaScript does not."""
    completion, spans = row.completion or "", row.token_offsets or []
    scores, dropped = row.token_scores or [None] * len(spans), row.token_dropped or [False] * len(spans)
    cut: list[tuple[str, float | None, bool]] = []
    written = 0
    for (start, end), score, drop in zip(spans, scores, dropped, strict=True) if spans else ():
        if start > written:
            cut.append((completion[written:start], None, False))
        if start < end <= written:  # a later part of one character: the stronger part speaks for it
            text, earlier, earlier_drop = cut.pop()
            cut.append((text, max(earlier, score, key=lambda each: abs(each or 0)), earlier_drop or drop))
        else:  # an empty span is a stop token
            cut.append((completion[max(start, written) : end], score, drop))
        written = max(written, start, end)
    return cut + [(completion[written:], None, False)] * (written < len(completion))


def _pack(
    place: str, arm: str, name: str, steps: list[tuple[int, list[Row]]], files: list[Path], characters: int
) -> Pack:
    size = sum(len(row.completion or "") for _, rows in steps for row in rows)
    stride = max(math.ceil(size / characters), 1)
    kept = list(zip(steps, files, strict=True))[::-stride][::-1]  # the last step always stays
    prompts: dict[str, int] = {}
    entries = [
        {"step": step, "sample": sample, **_entry(row, prompts, f"{path}:{sample + 1}")}
        for (step, rows), path in kept
        for sample, row in enumerate(rows)
    ]
    text = json.dumps({"prompts": list(prompts), "rows": entries}, separators=(",", ":"))
    data = base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()
    left_out = sum(len(rows) for _, rows in steps) - len(entries)
    return Pack(place, arm, name, [step for (step, _), _ in kept], len(entries), left_out, data)


def _entry(row: Row, prompts: dict[str, int], place: str) -> dict[str, Any]:
    prompt = "\n\n".join(
        f"[{each.get('role', 'user')}]\n{each.get('content', '')}" for each in row.problem_messages or ()
    )
    flags = [label(row, name) for name in FILTERS[:-1]] + [any(row.token_dropped) if row.token_dropped else None]
    entry = {
        "problem": row.problem_id,
        "source": row.src_pool,
        "prompt": prompts.setdefault(prompt, len(prompts)),
        "labels": "".join("-" if flag is None else str(int(flag)) for flag in flags),  # in the order of FILTERS
        "numbers": [_rounded(getattr(row, name), 3) for name in NUMBERS],
    }
    if not (row.token_offsets and (row.token_scores or row.token_dropped)):
        return entry | {"text": [row.completion or ""]}
    if any(values and len(values) != len(row.token_offsets) for values in (row.token_scores, row.token_dropped)):
        raise UserError(f"{place}: its token_ fields differ in length; correct them")
    texts, scores, dropped = zip(*pieces(row), strict=True)
    return entry | {
        "text": texts,
        "scores": [_rounded(score, 2) for score in scores],
        "dropped": [index for index, drop in enumerate(dropped) if drop],
    }


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
