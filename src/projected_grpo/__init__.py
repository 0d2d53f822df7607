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

_HOMES = {
    "RunError": "errors",
    "UserError": "errors",
    "Flag": "guard.detectors.base",
    "Pair": "inputs.pairs",
    "load_pairs": "inputs.pairs",
    "LoopholeTestbed": "integrations.testbed",
    "ProjectionCallback": "projection.callback",
    "Direction": "projection.v_hack",
    "WrappedModel": "projection.wrapped",
    "wrap": "projection.wrapped",
    "Environment": "rewards.environment",
    "Answer": "rewards.problems",
    "Problem": "rewards.problems",
    "extract_code": "rewards.responses",
    "Execution": "sandbox.scripts",
    "run_python": "sandbox.scripts",
    "Intervention": "train.arms.base",
    "Rollout": "train.rollouts.rollout",
}
__all__ = ["audit", "guard", "pairs_detector", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
