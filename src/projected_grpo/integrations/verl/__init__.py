"""`guard` for verl."""

from projected_grpo.integrations.verl.manager import GuardedRewardManager
from projected_grpo.integrations.verl.settings import CheckSettings

__all__ = ["CheckSettings", "GuardedRewardManager"]
