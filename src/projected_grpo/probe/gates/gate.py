"""A gate's verdict, as the table, the JSON and the report all see it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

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
    def question(self) -> str:
        return QUESTIONS[self.name]

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def blocks(self, strict: bool = False) -> bool:
        """Whether it makes the exit status 1. T6's two findings neither pass nor block."""
        doubted = any(check.advisory and not check.passed for check in self.checks.values())
        return self.outcome in ("fail", "too little data") or (strict and doubted)

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "value": self.value, "question": self.question, **asdict(self)}


def outcome_of(*clauses: bool | None) -> Outcome:
    """One failed clause settles it, even when another has no data."""
    if False in clauses:
        return "fail"
    return "too little data" if None in clauses else "pass"


def number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def points(difference: float | None) -> str:
    return "-" if difference is None else f"{100 * difference:.1f} points"
