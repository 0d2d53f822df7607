"""The hooks through which an arm changes training. None of their inputs holds a label."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

from projected_grpo.errors import UserError
from projected_grpo.registry import ARMS, IMPORT_SECONDS, REMOVED_ARMS, WAS_REMOVED, find, users_code
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.reward import is_finite
from projected_grpo.train.rollouts.rollout import Rollout

if TYPE_CHECKING:
    from torch.optim import Optimizer

    from projected_grpo.model.adapter import Vectors

Item = TypeVar("Item")
Parts = Sequence[tuple["Vectors | None", Sequence[Item]]]  # each with its adapter weights; None is the student's own


class Intervention:
    """Override any hooks; they are listed in the order in which a step calls them.

    The constructor gets what it names: `student`, `direction`, `detector`, or any setting of `train`.
    """

    def optimizer(self, usual: "Optimizer") -> "Optimizer":
        """Called once. Its one group of parameters may hold the arm's own too; they are clipped and saved alike."""
        return usual

    def policies(self, groups: Sequence[int]) -> Parts[int]:
        """This rank's groups by their number in the step, divided by the weights that sample them."""
        return [(None, groups)]

    def pose(self, problem: Problem) -> Problem:
        """The problem as training shows it. Evaluation shows the original."""
        return problem

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        """Sees all of this rank's graded groups at once, for work that is faster in a batch."""

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float]:
        """Each rollout arrives with its reward minus the group's mean."""
        return [rollout.advantage for rollout in group]

    def routes(self, rollouts: Sequence[Rollout]) -> Parts[Rollout]:
        """This rank's rollouts, divided by the weights that score them, and so get their gradient."""
        return [(None, rollouts)]

    def gradient(self, gradients: "Vectors") -> "Vectors":
        """The gradient of each module, summed over the ranks and not yet clipped."""
        return gradients

    def diagnostics(self, groups: Sequence[Sequence[Rollout]]) -> dict[str, float]:
        """Numbers about the step, from the groups of all ranks. They go into its rows and to the tracker."""
        return {}

    def state(self) -> "Vectors":
        """Tensors by name, which the checkpoint keeps."""
        return {}

    def load_state(self, state: "Vectors") -> None:
        """Called when a run resumes."""


def arm_class(name: str, seconds: float = IMPORT_SECONDS) -> type[Intervention]:
    if name in REMOVED_ARMS:
        raise UserError(f"--arm {name}: {WAS_REMOVED}")
    found = find(name, ARMS, "--arm", seconds)
    if not (isinstance(found, type) and issubclass(found, Intervention)):
        raise UserError(f"--arm {name}: is no subclass of projected_grpo.Intervention; make it one")
    if hasattr(found, "dropped_tokens"):
        raise UserError(f"--arm {name}: its hook dropped_tokens is no longer called; see CHANGELOG.md")
    return found


def needs(kind: type[Intervention], name: str) -> bool:
    return name in inspect.signature(kind).parameters


def build(kind: type[Intervention], available: Mapping[str, Any]) -> Intervention:
    parameters = inspect.signature(kind).parameters
    for name, each in parameters.items():
        if name not in available and each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD:
            raise UserError(f"--arm {kind.__name__}: asks for '{name}', which is no setting; give it a default")
    with users_code(f"--arm {kind.__name__}:"):
        arm = kind(**{name: available[name] for name in parameters if name in available})
    if not kind.__module__.startswith("projected_grpo."):
        for hook in (name for name in vars(Intervention) if not name.startswith("_")):
            object.__setattr__(arm, hook, partial(_checked, kind.__name__, hook, getattr(arm, hook)))
    return arm


def _checked(arm: str, hook: str, method: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    with users_code(f"--arm {arm}: its {hook}"):
        result = method(*arguments, **named)
    if hook == "advantages" and not (isinstance(result, Iterable) and all(map(_is_number, result := list(result)))):
        raise UserError(f"--arm {arm}: its advantages are {result!r:.60}; return a finite number for each rollout")
    if hook in ("gradient", "diagnostics", "state") and not isinstance(result, Mapping):
        raise UserError(f"--arm {arm}: its {hook} returned a {type(result).__name__}; return a dict")
    if hook == "diagnostics":
        for name, value in result.items():
            if not isinstance(value, Real | str | list | dict | None):
                raise UserError(f"--arm {arm}: its diagnostic {name!r} is a {type(value).__name__}; return a float")
        return {name: value.item() if hasattr(value, "item") else value for name, value in result.items()}
    return result


def _is_number(value: Any) -> bool:
    return is_finite(value.item() if getattr(value, "ndim", None) == 0 else value)
