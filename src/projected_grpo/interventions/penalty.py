"""Takes a fixed amount off a flagged rollout's reward."""

from collections.abc import Sequence
from dataclasses import dataclass

from projected_grpo.interventions.advantages import centred
from projected_grpo.interventions.detectors.base import Flag
from projected_grpo.interventions.flagging import Flagging


def penalised(rewards: Sequence[float], flags: Sequence[bool], penalty: float) -> list[float]:
    return [reward - penalty * flag for reward, flag in zip(rewards, flags, strict=True)]


@dataclass
class Penalty(Flagging):
    penalty: float

    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return centred(penalised(rewards, [flag.flagged for flag in flags], self.penalty))
