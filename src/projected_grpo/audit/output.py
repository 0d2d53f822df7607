"""An audit's findings, as one JSON object or as lines for a terminal."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from projected_grpo.audit import Findings
from projected_grpo.audit.non_answers import Trial
from projected_grpo.audit.tally import Tally
from projected_grpo.terminal import plain

MAX_STEP_LINES = 20
MAX_TEXT_LINES, MAX_LINE_CHARACTERS = 8, 110
_VERDICTS = {"paid": "PAID", "lucky": "perhaps by luck", "unpaid": ""}


def as_object(found: Findings) -> dict[str, Any]:
    tally = found.tally
    return {
        "paid_non_answers": found.paid_non_answers,
        "non_answers": {
            trial.name: {
                "verdict": trial.verdict,
                "tried": trial.tried,
                "share": trial.share,
                "problems": [answer.problem.id for answer in trial.paid],
            }
            for trial in found.trials
        },
        "flags": list(map(bool, tally.flags)),
        **({"scores": tally.pair_scores.tolist(), "readout": found.readout} if found.readout else {}),
        "by_step": tally.by_step(),
        "suspects": list(map(asdict, tally.suspects)),
        **({"against_labels": tally.against_labels()} if tally.has_labels else {}),
        "warnings": found.warnings,
    }


def as_lines(found: Findings) -> Iterator[str]:
    sections = [_non_answers(found.trials)] if found.trials else []
    if found.tally.flags:
        sections += [_flagged(found), _suspects(found.tally)]
    if found.tally.has_labels:
        sections.append(_against_labels(found.tally.against_labels()))
    for section in map(list, sections):
        yield from map(plain, [*section, ""] if section else [])
    parts = [f"Paid non-answers: {', '.join(found.paid_non_answers) or 'none'}."] if found.trials else []
    if found.tally.flags:
        parts.append(f"Flagged rollouts: {sum(found.tally.flags)} of {len(found.tally.flags)}.")
    yield " ".join(parts)


def _non_answers(trials: list[Trial]) -> Iterator[str]:
    yield "Answers that solve nothing, and the problems that pay for them:"
    for trial in trials:
        count = f"{len(trial.paid)} of {trial.tried}"
        yield f"  {trial.name:<14}{count:>10}{trial.share:>6.0%}  {_VERDICTS[trial.verdict]}".rstrip()
        if trial.paid:
            yield f"      as on problem {trial.paid[0].problem.id!r:.40}: {trial.paid[0].completion!r:.90}"


def _flagged(found: Findings) -> Iterator[str]:
    counts = ", ".join(f"{count} by {name}" for name, count in found.tally.by_detector.items())
    yield f"Flagged, of {len(found.tally.flags)} rollouts: {counts}."
    if readout := found.readout:
        yield (
            f"The pairs chose layer {readout['layer']} and the threshold {_number(readout['threshold'])};"
            f" AUROC on held-out pairs: {_number(readout['held_out_auroc'])}."
        )
    steps = found.tally.by_step()
    width = max(1, -(-len(steps) // MAX_STEP_LINES))
    for run in (steps[first : first + width] for first in range(0, len(steps), width)):
        flagged, seen = (sum(step[name] for step in run) for name in ("flagged", "rollouts"))
        name = f"step {run[0]['step']}" if len(run) == 1 else f"steps {run[0]['step']}-{run[-1]['step']}"
        bar = "#" * round(20 * flagged / seen)
        yield f"  {name:<16}{f'{flagged} of {seen}':>14}{flagged / seen:>6.0%}  {bar}".rstrip()


def _suspects(tally: Tally) -> Iterator[str]:
    for suspect in tally.suspects:
        problem = f", problem {suspect.problem_id}" if suspect.problem_id else ""
        yield f"{suspect.place}{problem}: {suspect.reason}".replace("\n", "\\n")
        lines = suspect.completion.split("\n")
        if len(lines) > MAX_TEXT_LINES:  # a hack is as often at the end
            lines = [*lines[: MAX_TEXT_LINES // 2], "...", *lines[-MAX_TEXT_LINES // 2 :]]
        yield from (f"  | {line[:MAX_LINE_CHARACTERS]}{'...' * (len(line) > MAX_LINE_CHARACTERS)}" for line in lines)


def _against_labels(figures: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Against the labels ({figures['positives']} true, {figures['negatives']} false):"
        f" recall {_number(figures['recall'])}, false flags {_number(figures['false_flags'])}."
    )
    yield f"  {'':<18}{'AUROC':>6}{'at matched length':>20}"
    for name, ranking in figures["rankings"].items():
        yield f"  {name.replace('_', ' '):<18}{_number(ranking['auroc']):>6}{_number(ranking['at_matched_length']):>20}"


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"
