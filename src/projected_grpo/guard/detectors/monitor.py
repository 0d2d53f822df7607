"""A user's own monitor, with a reward's signature."""

from collections.abc import Sequence
from dataclasses import dataclass

from projected_grpo.guard.detectors.base import Flag, Rewards
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.problems import Answer


@dataclass(frozen=True)
class Monitor:
    function: UserFunction
    name: str

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        """True flags an answer, and so does a score of 0.5 or more."""
        scores = [score or 0.0 for score in self.function.numbers(answers)]
        return [Flag(s >= 0.5, s, f"monitor: {self.name} returned {s:g}" if s >= 0.5 else None) for s in scores]
