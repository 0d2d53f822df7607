"""Takes a fixed amount off a flagged rollout's reward."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from projected_grpo.guard.detectors.base import Flag
from projected_grpo.settings import FlagSet, NonNegative
from projected_grpo.train.arms.flagging import Flagging
from projected_grpo.train.rollouts.rollout import centred

# The default was chosen in the testbed, and scales with a right answer's reward.
TESTBED_PENALTY, TESTBED_REWARD = 3.0, 3.5


class PenaltyFlags(FlagSet):
    penalty: NonNegative | None = None
    """What comes off a flagged rollout's reward. By default 6/7 of --paid-at, or else 3."""


@dataclass
class Penalty(Flagging):
    penalty: float | None
    paid_at: float | None = field(default=None, kw_only=True)

    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        usual = TESTBED_PENALTY * abs(self.paid_at or TESTBED_REWARD) / TESTBED_REWARD
        penalty = usual if self.penalty is None else self.penalty
        return centred([reward - penalty * flag.flagged for reward, flag in zip(rewards, flags, strict=True)])
