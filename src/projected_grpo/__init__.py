"""Learn whether a reward is being cheated, and keep training from learning the cheat.

The names in `__all__` are the whole public API. Each loads on first use, since some of them need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from projected_grpo.direction.v_hack import Direction
    from projected_grpo.env.base import Answer, Environment, Problem, Rollout
    from projected_grpo.env.pairs import Pair
    from projected_grpo.env.responses import extract_code
    from projected_grpo.env.sandbox.scripts import Execution, run_python
    from projected_grpo.errors import RunError, UserError
    from projected_grpo.integrations.api import WrappedModel, load_pairs, wrap
    from projected_grpo.integrations.callback import ProjectionCallback
    from projected_grpo.integrations.detectors import decoy_detector, pairs_detector
    from projected_grpo.integrations.guard import guard
    from projected_grpo.integrations.testbed import LoopholeTestbed
    from projected_grpo.interventions.advantage_projected import project_advantages
    from projected_grpo.interventions.base import Intervention
    from projected_grpo.interventions.detectors.base import Flag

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
    "decoy_detector",
    "extract_code",
    "guard",
    "load_pairs",
    "pairs_detector",
    "project_advantages",
    "run_python",
    "wrap",
]

_HOMES = {
    "direction.v_hack": ["Direction"],
    "env.base": ["Answer", "Environment", "Problem", "Rollout"],
    "env.pairs": ["Pair"],
    "env.responses": ["extract_code"],
    "env.sandbox.scripts": ["Execution", "run_python"],
    "errors": ["RunError", "UserError"],
    "integrations.api": ["WrappedModel", "load_pairs", "wrap"],
    "integrations.callback": ["ProjectionCallback"],
    "integrations.detectors": ["decoy_detector", "pairs_detector"],
    "integrations.guard": ["guard"],
    "integrations.testbed": ["LoopholeTestbed"],
    "interventions.advantage_projected": ["project_advantages"],
    "interventions.base": ["Intervention"],
    "interventions.detectors.base": ["Flag"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
