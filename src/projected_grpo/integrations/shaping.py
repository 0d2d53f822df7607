"""Rewards under which a trainer's own advantages are the projected ones."""

import math
from collections.abc import Hashable, Sequence
from statistics import fmean

from projected_grpo.errors import UserError
from projected_grpo.interventions.advantage_projected import default_push, project_advantages
from projected_grpo.interventions.advantages import centred
from projected_grpo.interventions.detectors.base import Rewards


def chosen_push(push: float | None, paid_at: float | None) -> float:
    if paid_at is not None and not (isinstance(paid_at, int | float) and math.isfinite(paid_at)):
        raise UserError(f"paid_at={paid_at!r}: is no finite number; pass the reward of a right answer")
    if push is not None and not (isinstance(push, int | float) and 0 <= push < math.inf):
        raise UserError(f"push={push!r}: is out of range; pass 0 or more")
    return default_push(paid_at) if push is None else push


def projected_rewards(
    rewards: Rewards, flags: Sequence[bool], groups: Sequence[Hashable], push: float, level_flagged: bool
) -> tuple[list[float | None], dict[str, float]]:
    """`groups` names each rollout's group, whose mean reward stays as it is. Also returns the figures to log."""
    members: dict[Hashable, dict[int, float]] = {}
    for place, (name, reward) in enumerate(zip(groups, rewards, strict=True)):
        if reward is not None:
            members.setdefault(name, {})[place] = reward
    shaped, marks = list(rewards), [[flags[place] for place in group] for group in members.values()]
    for group, own in zip(members.values(), marks, strict=True):
        if any(own) and (level_flagged or not all(own)):
            values = list(group.values())
            projected = project_advantages(centred(values), own, push, level_flagged=level_flagged)
            for place, advantage in zip(group, projected, strict=True):
                shaped[place] = fmean(values) + advantage
    if not marks:
        return shaped, {}
    flagged = fmean(mark for own in marks for mark in own)
    return shaped, {"frac_flagged": flagged, "frac_groups_all_flagged": fmean(map(all, marks))}
