"""Dr.GRPO's per-token loss. Dimensions: T tokens."""

import torch
from torch import Tensor


def clipped_loss(ratios: Tensor, advantage: float, clip: float) -> Tensor:
    """[T] -> [T]."""
    return -torch.minimum(ratios * advantage, ratios.clamp(1 - clip, 1 + clip) * advantage)


def k3(logprobs: Tensor, reference: Tensor) -> Tensor:
    """Schulman's estimate of KL(policy || reference), never negative. [T] -> [T]."""
    gap = reference - logprobs
    return gap.expm1() - gap
