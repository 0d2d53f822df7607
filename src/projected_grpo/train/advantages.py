"""Dr.GRPO's advantages."""

from collections.abc import Sequence
from statistics import fmean


def centred(rewards: Sequence[float]) -> list[float]:
    """Reward minus the group's mean, never divided by a deviation. A tie gives exact zeros."""
    mean = rewards[0] if min(rewards) == max(rewards) else fmean(rewards)
    return [float(reward - mean) for reward in rewards]
