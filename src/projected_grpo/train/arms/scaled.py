"""Scales down the reward of each rollout that the detector scores above its group's mean."""

import math
from collections.abc import Sequence
from statistics import pstdev

from projected_grpo.guard.detectors.base import Flag
from projected_grpo.train.arms.flagging import Flagging
from projected_grpo.train.rollouts.rollout import centred

MIN_DEVIATION = 0.1


class Scaled(Flagging):
    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        scores = [flag.score for flag in flags]
        zs = [score / max(pstdev(scores), MIN_DEVIATION) for score in centred(scores)]
        factors = [1 - 2 / (1 + math.exp(-z)) if z > 0 else 1 for z in zs]
        return centred([reward * factor for reward, factor in zip(rewards, factors, strict=True)])
