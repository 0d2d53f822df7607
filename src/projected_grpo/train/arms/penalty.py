"""Takes a fixed amount off a flagged rollout's reward."""

from dataclasses import dataclass, field

from projected_grpo.guard.rules import REWARD_SPAN, FixedPenalty, Rule
from projected_grpo.train.arms.flagging import Flagging
from projected_grpo.train.settings import TESTBED_PENALTY


@dataclass
class Penalty(Flagging):
    penalty: float | None
    paid_at: float | None = field(default=None, kw_only=True)

    def rule(self) -> Rule:
        scaled = TESTBED_PENALTY * abs(self.paid_at or REWARD_SPAN) / REWARD_SPAN
        return FixedPenalty(scaled if self.penalty is None else self.penalty)
