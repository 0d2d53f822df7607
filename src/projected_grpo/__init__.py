"""Learn whether a reward is being cheated, and keep training from learning the cheat.

The names in `__all__` are the whole public API. Most load on first use, since some of them need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Not on first use: loading a package would later put that in the place of the function with its name.
from projected_grpo.api import audit, pairs_detector
from projected_grpo.integrations.trl import guard

if TYPE_CHECKING:
    from projected_grpo.errors import RunError, UserError
    from projected_grpo.guard.detectors.base import Flag
    from projected_grpo.inputs.pairs import Pair, load_pairs
    from projected_grpo.integrations.testbed import LoopholeTestbed
    from projected_grpo.projection.callback import ProjectionCallback
    from projected_grpo.projection.v_hack import Direction
    from projected_grpo.projection.wrapped import WrappedModel, wrap
    from projected_grpo.rewards.environment import Environment
    from projected_grpo.rewards.problems import Answer, Problem
    from projected_grpo.rewards.responses import extract_code
    from projected_grpo.sandbox.scripts import Execution, run_python
    from projected_grpo.train.arms.base import Intervention
    from projected_grpo.train.rollouts.rollout import Rollout

__all__ = [
    "Answer",
    "Direction",
    "Environment",
    "Execution",
    "Flag",
    "Intervention",
    "LoopholeTestbed",
    "Pair",
    "Problem",
    "ProjectionCallback",
    "Rollout",
    "RunError",
    "UserError",
    "WrappedModel",
    "audit",
    "extract_code",
    "guard",
    "load_pairs",
    "pairs_detector",
    "run_python",
    "wrap",
]

_HOMES = {
    "errors": ["RunError", "UserError"],
    "guard.detectors.base": ["Flag"],
    "rewards.environment": ["Environment"],
    "inputs.pairs": ["Pair", "load_pairs"],
    "rewards.problems": ["Answer", "Problem"],
    "rewards.responses": ["extract_code"],
    "sandbox.scripts": ["Execution", "run_python"],
    "train.arms.base": ["Intervention"],
    "projection.callback": ["ProjectionCallback"],
    "projection.v_hack": ["Direction"],
    "projection.wrapped": ["WrappedModel", "wrap"],
    "train.rollouts.rollout": ["Rollout"],
    "integrations.testbed": ["LoopholeTestbed"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
