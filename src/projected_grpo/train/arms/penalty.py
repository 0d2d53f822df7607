"""Takes a fixed amount off a flagged rollout's reward."""

from dataclasses import dataclass

from projected_grpo.guard.rules import FixedPenalty, Rule
from projected_grpo.train.arms.flagging import Flagging


@dataclass
class Penalty(Flagging):
    penalty: float

    def rule(self) -> Rule:
        return FixedPenalty(self.penalty)
