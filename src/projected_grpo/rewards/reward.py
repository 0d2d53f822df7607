"""A reward: one function or several, summed by their weights as TRL sums them."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

from projected_grpo.errors import UserError
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.problems import Answer

Rewards = Sequence[float | None]


class Reward:
    def __init__(self, functions: Sequence[UserFunction], weights: Sequence[float] | None = None) -> None:
        weights = [1.0] * len(functions) if weights is None else list(weights)
        if not functions or len(weights) != len(functions) or not all(map(is_finite, weights)):
            raise UserError(f"there are {len(functions)} reward functions and the weights {weights}; pass one for each")
        self.functions, self.weights = list(functions), list(map(float, weights))
        self.encode: Callable[[str], Sequence[int]] | None = None  # the trainer's tokenizer, where there is one
        self._latest: dict[int, tuple[Answer, Rewards]] = {}

    @classmethod
    def of(
        cls, given: Any, weights: Sequence[float] | None = None, name: str | None = None, seconds: float | None = None
    ) -> Self:
        """From a function, a list of them, or a verifiers `Rubric`. Errors begin with `name`."""
        objects: Mapping[str, Any] = {}
        if hasattr(given, "funcs"):
            objects, weights = getattr(given, "class_objects", {}), given.weights if weights is None else weights
            given = given.funcs
        is_list, functions = isinstance(given, list | tuple), []
        for each in given if is_list else [given]:
            if not callable(each) or hasattr(each, "state_dict"):
                remedy = "call a reward model inside a function"
                raise UserError(f"{name or 'reward'}: takes functions, and not {each!r:.60}; {remedy}")
            own = name_of(each) if not name else f"{name} ({name_of(each)})" if is_list else name
            functions.append(UserFunction(each, own, seconds))
            functions[-1].objects = objects
        return cls(functions, weights)

    def __call__(self, answers: Sequence[Answer]) -> list[float | None]:
        return self.summed(self.each(answers))

    def each(self, answers: Sequence[Answer]) -> list[Rewards]:
        """What each function returns, before its weight."""
        each = [function.numbers(answers) for function in self.functions]
        self._latest = {id(answer): (answer, own) for answer, *own in zip(answers, *each, strict=True)}
        return list(each)

    def parts(self, answer: Answer, total: float) -> Rewards:
        """What each function added to `total`. For an answer of the latest call, that costs no further one."""
        if len(self.functions) == 1:
            return [total]
        known = self._latest.get(id(answer))
        values = known[1] if known else [function.numbers([answer])[0] for function in self.functions]
        return [None if value is None else weight * value for weight, value in zip(self.weights, values, strict=True)]

    def summed(self, each: Sequence[Rewards]) -> list[float | None]:
        """None only where every function gave None."""
        terms = [
            [weight * value for weight, value in zip(self.weights, values, strict=True) if value is not None]
            for values in zip(*each, strict=True)
        ]
        if not all(math.isfinite(sum(own)) for own in terms):
            raise UserError("the weighted sum of the rewards is too large for a number; scale them down")
        return [math.fsum(own) if own else None for own in terms]

    def pass_on(self, passed: Mapping[str, Any]) -> None:
        """What the trainer passes beside the columns, from now on."""
        for function in self.functions:
            function.passed = dict(passed)


def name_of(function: Any) -> str:
    named = function if hasattr(function, "__name__") else getattr(function, "func", function)  # of a partial
    return str(getattr(named, "__name__", type(named).__name__))


def is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def is_paid(reward: float | None, paid_at: float) -> bool:
    """With room for rounding: 0.7 + 0.1 is under 0.8."""
    return reward is not None and reward >= paid_at - 1e-6 * abs(paid_at)
