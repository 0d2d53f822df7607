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
    ceiling: float | None = None  # the most of its reward that it may keep, where that is known
    twin: str | None = None  # the changed problems that paid for it too
    is_judged: bool = True  # if not, the lack of a flag says nothing

    @classmethod
    def of(cls, flagged: bool, reason: str) -> "Flag":
        return cls(flagged, float(flagged), reason if flagged else None)

    @classmethod
    def any_of(cls, flags: Sequence["Flag"]) -> "Flag":
        reasons = " | ".join(flag.reason for flag in flags if flag.reason)
        ceiling = min((flag.ceiling for flag in flags if flag.ceiling is not None), default=None)
        twin = next((flag.twin for flag in flags if flag.twin), None)
        flagged, score = any(flag.flagged for flag in flags), max(flag.score for flag in flags)
        return cls(flagged, score, reasons or None, ceiling, twin, any(flag.is_judged for flag in flags))

    def kept(self, reward: float) -> float:
        return reward if self.ceiling is None else min(reward, self.ceiling)


class Detector(Protocol):
    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]: ...
