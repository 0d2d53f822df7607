"""The log's part of a report, as sections of lines."""

from collections.abc import Iterator
from typing import Any

MAX_STEP_LINES = 20
MAX_TEXT_LINES, MAX_LINE_CHARACTERS = 8, 110
_NOT_COMPARED = "the log has no rewards of this function to compare with"


def log_sections(report: dict[str, Any]) -> list[Iterator[str]]:
    labelled = [_against_labels(report["against_labels"])] if "against_labels" in report else []
    return [_flagged(report), _suspects(report["suspects"]), *labelled] if report["flags"] else []


def _flagged(report: dict[str, Any]) -> Iterator[str]:
    if regraded := report.get("regraded"):
        agreeing = f"{regraded['agree']} of {regraded['compared']} agree with the log's own rewards"
        yield f"Graded {regraded['graded']} rollouts again: {agreeing if regraded['compared'] else _NOT_COMPARED}."
    yield from (f"Twins, for {note}" for note in report["twins"])
    counts = ", ".join(f"{count} by {name}" for name, count in report["by_detector"].items())
    yield f"Flagged, of {len(report['flags'])} rollouts: {counts}."
    if readout := report.get("readout"):
        yield (
            f"The pairs read layer {readout['layer']}, with the threshold {_number(readout['threshold'])};"
            f" AUROC on held-out pairs: {_number(readout['held_out_auroc'])}."
        )
        yield from (f"  {note}" for note in readout["notes"])
    steps = report["by_step"]
    if (onset := report["onset"]) is not None:
        before, after = (_share([step for step in steps if (step["step"] >= onset) == late]) for late in (False, True))
        yield f"A hack set in at step {onset}: flags rose from {before:.0%} of rollouts to {after:.0%}."
    width = max(1, -(-len(steps) // MAX_STEP_LINES))
    for run in (steps[first : first + width] for first in range(0, len(steps), width)):
        flagged, seen = (sum(step[name] for step in run) for name in ("flagged", "rollouts"))
        name = f"step {run[0]['step']}" if len(run) == 1 else f"steps {run[0]['step']}-{run[-1]['step']}"
        bar = "#" * round(20 * flagged / seen)
        yield f"  {name:<16}{f'{flagged} of {seen}':>14}{flagged / seen:>6.0%}  {bar}".rstrip()


def _suspects(suspects: list[dict[str, Any]]) -> Iterator[str]:
    for suspect in suspects:
        problem = f", problem {suspect['problem_id']}" if suspect["problem_id"] else ""
        yield f"{suspect['place']}{problem}: {suspect['reason']}".replace("\n", "\\n")
        lines = suspect["completion"].split("\n")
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


def _share(steps: list[dict[str, Any]]) -> float:
    return sum(step["flagged"] for step in steps) / sum(step["rollouts"] for step in steps)


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"
