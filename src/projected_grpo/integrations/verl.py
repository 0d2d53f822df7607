"""Another name for `projected_grpo.guard.verl`."""

from projected_grpo.guard.verl import GuardedRewardManager

__all__ = ["GuardedRewardManager"]
