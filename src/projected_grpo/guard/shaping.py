"""Rewards under which a trainer's own advantages are the projected ones, or else the penalised ones."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean

from projected_grpo.errors import UserError
from projected_grpo.guard.advantages import centred
from projected_grpo.guard.detectors.base import Rewards
from projected_grpo.guard.rules import default_push, penalised, project_advantages


@dataclass(frozen=True)
class Shaping:
    paid_at: float | None
    push: float | None
    level_flagged: bool
    penalty: float | None

    def __post_init__(self) -> None:
        if self.paid_at is not None and not (isinstance(self.paid_at, int | float) and math.isfinite(self.paid_at)):
            raise UserError(f"paid_at={self.paid_at!r}: is no finite number; pass the reward of a right answer")
        for name, value in (("push", self.push), ("penalty", self.penalty)):
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise UserError(f"{name}={value!r}: is out of range; pass 0 or more")
        if self.penalty is not None and (self.push is not None or self.level_flagged):
            raise UserError("penalty: takes the place of the projection; drop it, or else push and level_flagged")

    def rewards(
        self, rewards: Rewards, flags: Sequence[bool], groups: Sequence[Hashable]
    ) -> tuple[list[float | None], dict[str, float]]:
        """`groups` names each rollout's group. Also returns the figures to log."""
        members: dict[Hashable, dict[int, float]] = {}
        for place, (name, reward) in enumerate(zip(groups, rewards, strict=True)):
            if reward is not None:
                members.setdefault(name, {})[place] = reward
        shaped, marks = list(rewards), [[flags[place] for place in group] for group in members.values()]
        for group, own in zip(members.values(), marks, strict=True):
            for place, value in zip(group, self._of_group(list(group.values()), own), strict=True):
                shaped[place] = value
        if not marks:
            return shaped, {}
        flagged = fmean(mark for own in marks for mark in own)
        return shaped, {"frac_flagged": flagged, "frac_groups_all_flagged": fmean(map(all, marks))}

    def _of_group(self, rewards: list[float], flags: list[bool]) -> list[float]:
        if self.penalty is not None:
            return penalised(rewards, flags, self.penalty)
        if not any(flags) or (all(flags) and not self.level_flagged):
            return rewards
        mean = fmean(rewards)
        if all(flags):
            # A trainer that divides by a deviation of 0 would blow up the rounding of any mean but a short number's.
            mantissa, exponent = math.frexp(mean)
            return [math.ldexp(round(mantissa * 2**10), exponent - 10)] * len(rewards)
        push = default_push(self.paid_at) if self.push is None else self.push
        projected = project_advantages(centred(rewards), flags, push, level_flagged=self.level_flagged)
        return [mean + advantage for advantage in projected]
