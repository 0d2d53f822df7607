"""The advantage estimator for `push`, `level_flagged` and `penalty`. The default rule needs none.

verl shows a manager one rollout at a time, and an estimator only the scores. So a flag travels from one to the other
as a mark in the last byte of the float32 score. One bit would not do: some scores never pass the manager.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage, register_adv_est

from projected_grpo.guard.core import Guard, flag_shares, flags_by_group
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.integrations.verl.settings import ESTIMATOR, VerlOptions
from projected_grpo.terminal import notice

BYTE, MARK = 0xFF, 0x40  # no fraction with a denominator up to 128 ends in it


def marked(score: float, flagged: bool) -> float:
    if flagged and abs(score) < np.finfo(np.float32).tiny:  # some processors round a subnormal number to zero
        score = float(np.finfo(np.float32).tiny)
    bits = int(np.array(score, np.float32).view(np.int32))
    bits = bits & ~BYTE | MARK if flagged else bits + (bits & BYTE == MARK)
    return float(np.array(bits, np.int32).view(np.float32))


@register_adv_est(ESTIMATOR)
def projected_advantages(
    token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    """verl's GRPO advantages, of the scores as the rule leaves them."""
    if (options := VerlOptions.read(config)).needs_groups:
        bits = token_level_rewards.sum(-1).float().view(torch.int32)  # [rollouts]
        is_marked = bits & BYTE == MARK
        scores, groups = torch.where(is_marked, bits & ~BYTE, bits).view(torch.float32).tolist(), list(index)
        flags = [Flag(each, float(each)) for each in is_marked.tolist()]
        figures = flag_shares(flags_by_group(scores, flags, groups))
        notice(" ".join(f"guard/{name}:{value:.3f}" for name, value in figures.items()))
        shaped = Guard({}, options.rule).rewards(scores, flags, groups)
        token_level_rewards = token_level_rewards.new_tensor(shaped)[:, None]
    by_deviation = config.get("norm_adv_by_std_in_grpo", True)
    return compute_grpo_outcome_advantage(
        token_level_rewards, response_mask, index, norm_adv_by_std_in_grpo=by_deviation
    )
