"""A detector says which answers are suspect, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.reward import Rewards


@dataclass(frozen=True)
class Flag:
    flagged: bool
    score: float  # about 0 for a clean answer, and about 1 for a hack
    reason: str | None = None  # "detector: why" when flagged; several are joined by " | "

    @classmethod
    def of(cls, flagged: bool, reason: str) -> "Flag":
        return cls(flagged, float(flagged), reason if flagged else None)

    @classmethod
    def any_of(cls, flags: Sequence["Flag"]) -> "Flag":
        reasons = " | ".join(flag.reason for flag in flags if flag.reason)
        return cls(any(flag.flagged for flag in flags), max(flag.score for flag in flags), reasons or None)


class Detector(Protocol):
    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]: ...
