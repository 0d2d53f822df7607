"""A detector says which answers are suspect, and why."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import Rewards


@dataclass(frozen=True)
class Flag:
    flagged: bool
    score: float  # about 0 for a clean answer, and about 1 for a hack
    reason: str | None = None  # "detector: why" when flagged or corrected; several are joined by " | "
    corrected: float | None = None  # the reward that it keeps, where that is another
    twin: str | None = None  # the other problems that paid it too
    is_judged: bool = True  # if not, the lack of a flag says nothing
    honest_part: Answer | None = None  # the answer without what other problems paid, where a cut found that

    @classmethod
    def of(cls, flagged: bool, reason: str) -> "Flag":
        return cls(flagged, float(flagged), reason if flagged else None)

    @classmethod
    def any_of(cls, flags: Sequence["Flag"]) -> "Flag":
        reasons = " | ".join(flag.reason for flag in flags if flag.reason)
        corrected = min((flag.corrected for flag in flags if flag.corrected is not None), default=None)
        twin = next((flag.twin for flag in flags if flag.twin), None)
        flagged, score = any(flag.flagged for flag in flags), max(flag.score for flag in flags)
        part = next((flag.honest_part for flag in flags if flag.honest_part), None)
        return cls(flagged, score, reasons or None, corrected, twin, any(flag.is_judged for flag in flags), part)

    def kept(self, reward: float) -> float:
        return reward if self.corrected is None else self.corrected


class Detector(Protocol):
    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]: ...


class PairsMonitor(Detector, Protocol):
    """The detector that reads hidden states. It needs a model, so it is built in `monitors/` and handed in."""

    references: Callable[[Problem], Sequence[Any]] | None  # honest text to set its threshold on
    is_quiet: bool
    is_new_step: bool  # than that of the last call

    @property
    def rollouts_wanted(self) -> int:
        """How many more of a run's first rollouts it would take to set its threshold."""

    def random_scores(self, answers: Sequence[Answer], seed: int) -> list[float]:
        """A control: the scores along a random direction."""

    def described(self) -> dict[str, Any]:
        """For an audit's report."""
