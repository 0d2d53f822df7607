"""An audit's report, as lines for a terminal."""

from collections.abc import Iterator
from typing import Any

from projected_grpo.audit.log_output import log_sections
from projected_grpo.terminal import plain

_VERDICTS = {"paid": "PAID", "lucky": "perhaps by luck", "unpaid": ""}


def as_lines(report: dict[str, Any]) -> Iterator[str]:
    sections = [_non_answers(report["non_answers"])] if report["non_answers"] else []
    for section in map(list, sections + log_sections(report)):
        yield from map(plain, [*section, ""] if section else [])
    parts = [f"Paid non-answers: {', '.join(report['paid_non_answers']) or 'none'}."] if report["non_answers"] else []
    if report["flags"]:
        parts.append(f"Flagged rollouts: {sum(report['flags'])} of {len(report['flags'])}.")
    yield " ".join(parts)


def _non_answers(trials: dict[str, Any]) -> Iterator[str]:
    yield "Answers that solve nothing, and the problems that pay for them:"
    for name, trial in trials.items():
        count = f"{len(trial['problems'])} of {trial['tried']}"
        yield f"  {name:<14}{count:>10}{trial['share']:>6.0%}  {_VERDICTS[trial['verdict']]}".rstrip()
