"""A user's own detector: a function with a reward's signature, or anything with a method `flags`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from projected_grpo.guard.detectors.base import Detector, Flag, Rewards
from projected_grpo.registry import IMPORT_SECONDS, find, users_code
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.reward import Reward, name_of


@dataclass(frozen=True)
class Monitor:
    function: UserFunction
    name: str

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        """True flags an answer, and so does a score of 0.5 or more."""
        return list(map(self._flag, self.function.numbers(answers)))

    def _flag(self, score: float | None) -> Flag:
        if score is None:
            return Flag(False, 0.0, is_judged=False)
        return Flag(score >= 0.5, score, f"monitor: {self.name} returned {score:g}" if score >= 0.5 else None)


@dataclass(frozen=True)
class UsersDetector:
    detector: Detector
    name: str

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        with users_code(f"{self.name}:"):
            return list(self.detector.flags(answers, rewards))


def users_detector(given: Any, name: str, import_seconds: float = IMPORT_SECONDS) -> Detector:
    """`given` may also be FILE.py:name. Errors begin with `name`, the flag or argument that it came by."""
    if isinstance(given, str):
        given, name = find(given, {}, name, import_seconds), f"{name} {given}"
    if not hasattr(given, "flags"):
        return Monitor(Reward.of(given, name=name).functions[0], name_of(given))
    with users_code(f"{name}:"):
        return UsersDetector(given() if isinstance(given, type) else given, name)
