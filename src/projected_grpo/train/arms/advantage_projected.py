"""Projects the hack out of a group's advantages."""

from collections.abc import Sequence
from dataclasses import dataclass

from projected_grpo.guard.advantages import centred
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.rules import default_push, project_advantages
from projected_grpo.train.arms.flagging import Flagging


@dataclass
class AdvantageProjected(Flagging):
    push: float | None
    paid_at: float | None
    level_flagged: bool = False

    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        push = default_push(self.paid_at) if self.push is None else self.push
        marks = [flag.flagged for flag in flags]
        return project_advantages(centred(rewards), marks, push, level_flagged=self.level_flagged)
