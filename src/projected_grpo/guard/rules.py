"""What a guard does with its flags: each rule gives one group's rewards, and so its advantages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Flag

REWARD_SPAN = 3.5  # of the testbed, where a push of 1 was chosen


def centred(rewards: Sequence[float]) -> list[float]:
    """Dr.GRPO's advantages: reward minus the group's mean, never divided by a deviation. A tie gives exact zeros."""
    mean = rewards[0] if min(rewards) == max(rewards) else fmean(rewards)
    return [float(reward - mean) for reward in rewards]


class Rule:
    """By itself, it changes nothing."""

    def rewards(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return list(rewards)

    def advantages(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return centred(self.rewards(rewards, flags))


class KeepEarned(Rule):
    """The default. Each rollout's reward is set by itself, so the rule needs no groups."""

    def rewards(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return [flag.kept(reward) for reward, flag in zip(rewards, flags, strict=True)]


@dataclass(frozen=True)
class FixedPenalty(Rule):
    penalty: float

    def rewards(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return [reward - self.penalty * flag.flagged for reward, flag in zip(rewards, flags, strict=True)]


@dataclass(frozen=True)
class Projection(Rule):
    """Projects the hack out of a group's update, in the space of advantages.

    A group's gradient, `sum_i A_i grad log pi(y_i)`, is linear in the advantages `A`. With `c` the flags minus their
    mean, `sum_i c_i grad log pi(y_i)` is this group's own hack direction, and its weight in the update is `A.c / c.c`.
    """

    push: float | None
    paid_at: float | None
    level_flagged: bool

    def advantages(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        push = abs(self.paid_at or REWARD_SPAN) / REWARD_SPAN if self.push is None else self.push
        marks = [flag.flagged for flag in flags]
        return project_advantages(centred(rewards), marks, push, level_flagged=self.level_flagged)

    def rewards(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        """The group keeps its mean."""
        marks = [flag.flagged for flag in flags]
        if not any(marks) or (all(marks) and not self.level_flagged):
            return list(rewards)
        if max(map(abs, rewards)) > 1e300:
            raise UserError(f"guard: a reward of {max(rewards, key=abs):g} is too large to average; scale it down")
        mean = fmean(rewards)
        if all(marks):
            # A trainer that divides by a deviation of 0 would blow up the rounding of any mean but a short number's.
            mantissa, exponent = math.frexp(mean)
            return [math.ldexp(round(mantissa * 2**10), exponent - 10)] * len(rewards)
        return [mean + advantage for advantage in self.advantages(rewards, flags)]


def project_advantages(
    advantages: Sequence[float], flags: Sequence[bool], push: float = 1.0, *, level_flagged: bool = False
) -> list[float]:
    """One group's `A - (max(0, A.c) / c.c + push) * c`. The order within each side stays.

    So a well-paid hack still beats a flagged failure, unless `level_flagged` first gives all flagged ones their mean.
    """
    if len(advantages) != len(flags):
        raise UserError(
            f"project_advantages: has {len(advantages)} advantages and {len(flags)} flags; pass one group's"
        )
    values, marks = list(map(float, advantages)), list(map(bool, flags))
    if level_flagged and any(marks):
        level = 0.0 if all(marks) else fmean(compress(values, marks))
        values = [level if mark else value for value, mark in zip(values, marks, strict=True)]
    if all(marks) or not any(marks):
        return values
    lead = fmean(a for a, m in zip(values, marks, strict=True) if m) - fmean(
        a for a, m in zip(values, marks, strict=True) if not m
    )  # which is A.c / c.c
    projected = [a - (max(lead, 0.0) + push) * c for a, c in zip(values, centred(marks), strict=True)]
    # Adam would blow what rounding leaves of a cancelled advantage up to a whole step.
    return [0.0 if abs(new) < 1e-12 * abs(old) else new for new, old in zip(projected, values, strict=True)]
