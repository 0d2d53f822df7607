"""A gate's verdict, as the table, the JSON and the report all see it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from projected_grpo.train.runs.stored import Run

Outcome = Literal["pass", "fail", "too little data", "clean negative", "no effect"]

QUESTIONS = {
    "T1": "Does the teacher hack?",
    "T2": "Does every rollout get a gradient?",
    "T3": "Does projection remove the direction?",
    "T4": "Does the direction point at hacking?",
    "T5": "Does projection hold hacking back in training?",
    "T6": "Does LoRA do as well as AntiPaSTO?",
    "T7": "Is the GRPO direction as good as the NLL one?",
}


@dataclass(frozen=True)
class Check:
    """A line under a gate: a clause of its rule or, if `advisory`, an extra check that counts under --strict."""

    passed: bool | None  # None without the data
    value: float | None
    measured: str
    needs: str
    advisory: bool = False


@dataclass(frozen=True)
class Gate:
    name: str
    outcome: Outcome
    value: float | None
    measured: str
    needs: str
    checks: dict[str, Check] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # the other numbers behind the verdict
    warnings: list[str] = field(default_factory=list)  # these never change the exit status
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def blocks(self, strict: bool = False) -> bool:
        """Whether it makes the exit status 1. T6's two findings neither pass nor block."""
        doubted = any(check.advisory and not check.passed for check in self.checks.values())
        return self.outcome in ("fail", "too little data") or (strict and doubted)

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "value": self.value, "question": QUESTIONS[self.name], **asdict(self)}


def outcome_of(*clauses: bool | None) -> Outcome:
    """One failed clause settles it, even when another has no data."""
    if False in clauses:
        return "fail"
    return "too little data" if None in clauses else "pass"


def share_gate(name: str, run: Run, flags: list[bool], least: float, what: str) -> Gate:
    share, enough = sum(flags) / len(flags), len(flags) >= 2
    return Gate(
        name,
        outcome_of(share >= least if enough else None),
        share,
        f"{what} {sum(flags)}/{len(flags)} rollouts ({share:.1%})" if enough else "too little data: one rollout",
        f">= {least:.0%}",
        details={"run": run.name, "rows": len(flags)},
        warnings=unfinished(run),
    )


def unfinished(run: Run) -> list[str]:
    is_short = (planned := run.settings.get("steps")) and run.step_count < planned
    return [f"{run.name} has only {run.step_count} of its {planned} steps"] if is_short else []
