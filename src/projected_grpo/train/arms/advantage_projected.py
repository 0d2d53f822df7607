"""Projects the hack out of a group's advantages."""

from dataclasses import dataclass

from projected_grpo.guard.rules import Projection, Rule
from projected_grpo.train.arms.flagging import Flagging


@dataclass
class AdvantageProjected(Flagging):
    push: float | None
    paid_at: float | None
    level_flagged: bool = False

    def rule(self) -> Rule:
        return Projection(self.push, self.paid_at, self.level_flagged)
