"""A user's reward functions, called with what TRL passed and summed as TRL sums them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Rewards
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.problems import Answer


class TrainersFunction(UserFunction):
    def __init__(self, function: Any) -> None:
        if not callable(function) or hasattr(function, "state_dict"):
            raise UserError(f"guard: takes functions, and not {function!r:.60}; call a reward model inside a function")
        named = getattr(function, "func", function)  # of a partial
        super().__init__(function, getattr(named, "__name__", type(named).__name__))
        self.passed: Mapping[str, Any] = {}  # by the trainer, beside the columns

    def _arguments(self, answers: Sequence[Answer]) -> list[dict[str, Any]]:
        calls = super()._arguments(answers)
        if "completions" in calls[0]:  # and not verl's signature
            calls[0] |= {**self.passed, "completions": [getattr(a.completion, "original", None) for a in answers]}
        return calls


class WeightedRewards:
    def __init__(self, rewards: Callable[..., Any] | Sequence[Any], weights: Sequence[float] | None) -> None:
        self.functions = list(map(TrainersFunction, rewards if isinstance(rewards, list | tuple) else [rewards]))
        self.weights = [1.0] * len(self.functions) if weights is None else list(weights)
        if not self.functions or len(self.weights) != len(self.functions) or not all(map(math.isfinite, self.weights)):
            raise UserError(
                f"guard: has {len(self.functions)} rewards and the weights {self.weights}; pass one for each"
            )

    def each(self, answers: Sequence[Answer]) -> list[Rewards]:
        return [function.numbers(answers) for function in self.functions]

    def summed(self, each: Sequence[Rewards]) -> list[float | None]:
        """None only where every function gave None."""
        terms = [
            [weight * value for weight, value in zip(self.weights, values, strict=True) if value is not None]
            for values in zip(*each, strict=True)
        ]
        return [math.fsum(own) if own else None for own in terms]

    def __call__(self, answers: Sequence[Answer]) -> list[float | None]:
        return self.summed(self.each(answers))
