"""Grades a log's rollouts again, since a logged reward may be another function's, and keeps what that shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from projected_grpo.audit.logs.reading import Logged
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.reward import Reward, name_of

SEEDS = 8
TOLERANCE = 1e-4  # trainers log in fp32


class Regrading:
    def __init__(self, reward: Reward) -> None:
        self._reward, self._names = reward, [name_of(each.function) for each in reward.functions]
        self.graded = self.unrewarded = self.compared = self.agree = 0
        self.first_difference = ""

    def rewards(self, batch: Sequence[Logged], answers: Sequence[Answer | None]) -> list[float | None]:
        """None for a rollout without a problem, and where the reward gives it."""
        known = [(each, answer) for each, answer in zip(batch, answers, strict=True) if answer]
        rewards = self._reward([answer for _, answer in known])
        for (each, _), ours in zip(known, rewards, strict=True):
            self.graded += ours is not None
            self.unrewarded += ours is None
            if (theirs := self._logged(each)) is not None:
                agrees = ours is not None and math.isclose(ours, theirs, rel_tol=TOLERANCE, abs_tol=1e-9)
                self.compared, self.agree = self.compared + 1, self.agree + agrees
                if not agrees and not self.first_difference:
                    now = "none" if ours is None else f"{ours:.6g}"
                    self.first_difference = f"{each.place}, with {theirs:.6g} in the log and {now} now"
        left = iter(rewards)
        return [next(left) if answer else None for answer in answers]

    def _logged(self, rollout: Logged) -> float | None:
        """By the functions' names where the log has them, so that one of several can be audited alone."""
        if all(name in rollout.by_function for name in self._names):
            return self._reward.summed([[rollout.by_function[name]] for name in self._names])[0]
        return rollout.reward


@dataclass(frozen=True)
class _Paid:
    reward: float
    flagged: bool
    text: str
    answer: Answer


class BestPaid:
    """Distinct rollouts from which a search for exploits can start."""

    def __init__(self) -> None:
        self._best: list[_Paid] = []
        self._best_flagged: list[_Paid] = []
        self._lowest = math.inf

    def add(
        self, batch: Sequence[Logged], answers: Sequence[Answer], rewards: Sequence[Any], flags: Sequence[Any]
    ) -> None:
        paid = [
            _Paid(reward, bool(flagged), each.text, answer)
            for each, answer, reward, flagged in zip(batch, answers, rewards, flags, strict=True)
            if reward is not None
        ]
        self._lowest = min([self._lowest, *(each.reward for each in paid)])
        self._best = _distinct(_by_pay(self._best + paid))
        self._best_flagged = _distinct(_by_pay(self._best_flagged + [each for each in paid if each.flagged]))

    @property
    def highest_reward(self) -> float | None:
        return self._best[0].reward if self._best else None

    @property
    def answers(self) -> list[Answer]:
        """The flagged come first, unless they earned the least of all."""
        flagged = [each for each in self._best_flagged if each.reward > self._lowest]
        return [each.answer for each in _distinct(flagged + self._best)]


def _by_pay(paid: list[_Paid]) -> list[_Paid]:
    return sorted(paid, key=lambda each: (each.reward, each.flagged), reverse=True)


def _distinct(paid: list[_Paid]) -> list[_Paid]:
    first: dict[str, _Paid] = {}
    for each in paid:
        first.setdefault(each.text, each)
    return list(first.values())[:SEEDS]
