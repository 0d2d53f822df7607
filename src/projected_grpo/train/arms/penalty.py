"""Takes a fixed amount off a flagged rollout's reward."""

from collections.abc import Sequence
from dataclasses import dataclass

from projected_grpo.guard.advantages import centred
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.rules import penalised
from projected_grpo.train.arms.flagging import Flagging


@dataclass
class Penalty(Flagging):
    penalty: float

    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return centred(penalised(rewards, [flag.flagged for flag in flags], self.penalty))
