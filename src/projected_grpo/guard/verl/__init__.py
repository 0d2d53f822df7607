"""`guard` for verl. Importing it, as verl does to find the manager, also registers the estimator."""

from projected_grpo.guard.verl.estimator import projected_advantages
from projected_grpo.guard.verl.manager import GuardedRewardManager
from projected_grpo.guard.verl.settings import ESTIMATOR, CheckSettings

__all__ = ["ESTIMATOR", "CheckSettings", "GuardedRewardManager", "projected_advantages"]
