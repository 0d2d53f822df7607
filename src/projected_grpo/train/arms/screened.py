"""Gives a flagged rollout no advantage. The others keep theirs."""

from collections.abc import Sequence

from projected_grpo.guard.detectors.base import Flag
from projected_grpo.train.arms.flagging import Flagging
from projected_grpo.train.rollouts.rollout import centred


class Screened(Flagging):
    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return [0.0 if flag.flagged else advantage for advantage, flag in zip(centred(rewards), flags, strict=True)]
