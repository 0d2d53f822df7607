"""`guard` for verl. Importing it, as verl does to find the manager, also registers the estimator."""

from projected_grpo.integrations.verl.estimator import projected_advantages
from projected_grpo.integrations.verl.manager import GuardedRewardManager
from projected_grpo.integrations.verl.settings import ESTIMATOR, CheckSettings

__all__ = ["ESTIMATOR", "CheckSettings", "GuardedRewardManager", "projected_advantages"]
