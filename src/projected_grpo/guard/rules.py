"""Projects the hack out of a group's update, in the space of advantages.

A group's gradient, `sum_i A_i grad log pi(y_i)`, is linear in the advantages `A`. With `c` the flags minus their
mean, `sum_i c_i grad log pi(y_i)` is this group's own hack direction, and its weight in the update is `A.c / c.c`.
"""

from collections.abc import Sequence
from itertools import compress
from statistics import fmean

from projected_grpo.errors import UserError
from projected_grpo.guard.advantages import centred

REWARD_SPAN = 3.5  # of the testbed, where a push of 1 was chosen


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


def default_push(paid_at: float | None) -> float:
    return abs(paid_at or REWARD_SPAN) / REWARD_SPAN


def penalised(rewards: Sequence[float], flags: Sequence[bool], penalty: float) -> list[float]:
    return [reward - penalty * flag for reward, flag in zip(rewards, flags, strict=True)]
