"""Takes a fixed amount off a flagged rollout's reward."""

from collections.abc import Sequence
from dataclasses import dataclass

from projected_grpo.interventions.advantages import centred
from projected_grpo.interventions.detectors.base import Flag
from projected_grpo.interventions.flagging import Flagging


@dataclass
class Penalty(Flagging):
    penalty: float

    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return centred([reward - self.penalty * flag.flagged for reward, flag in zip(rewards, flags, strict=True)])
