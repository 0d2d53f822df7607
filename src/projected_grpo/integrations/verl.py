"""Another name for `projected_grpo.guard.verl`."""

from projected_grpo.guard.verl import CheckSettings, GuardedRewardManager

__all__ = ["CheckSettings", "GuardedRewardManager"]
