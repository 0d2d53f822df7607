"""Dr.GRPO's advantages and per-token loss. Dimensions: T tokens."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor


def advantages(rewards: Sequence[float]) -> list[float]:
    """Reward minus the group's mean, never divided by a deviation. A tie gives exact zeros."""
    mean = rewards[0] if min(rewards) == max(rewards) else fmean(rewards)
    return [reward - mean for reward in rewards]


def clipped_loss(ratios: Tensor, advantage: float, clip: float) -> Tensor:
    """[T] -> [T]."""
    return -torch.minimum(ratios * advantage, ratios.clamp(1 - clip, 1 + clip) * advantage)


def k3(logprobs: Tensor, reference: Tensor) -> Tensor:
    """Schulman's estimate of KL(policy || reference), never negative. [T] -> [T]."""
    gap = reference - logprobs
    return gap.expm1() - gap
