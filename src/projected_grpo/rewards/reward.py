"""A reward: one function or several, summed by their weights as TRL sums them."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

from projected_grpo.errors import UserError
from projected_grpo.registry import users_code
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.signatures import name_of
from projected_grpo.rewards.stacks import inspect_scorer, slime, swift, verifiers_task

Rewards = Sequence[float | None]
_STACKS = (verifiers_task, inspect_scorer, slime, swift)


class _Weighted(NamedTuple):
    function: Any
    weight: float
    objects: Mapping[str, Any] | None  # of its rubric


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
        """From a function, another stack's object, a list of those, or a `Rubric`. Errors begin with `name`."""
        is_list, label, functions = isinstance(given, list | tuple), name or "reward", []
        found = [_Weighted(each, 1.0, None) for each in (given if is_list else [given])]
        if hasattr(given, "funcs"):
            # Those with the weight 0 are metrics, and may read what only a live rollout has.
            is_list, found = True, [each for each in _of_rubric(given) if each.weight or weights is not None]
        for each, _, objects in found:
            with users_code(f"{label}:"):
                each = next((stack.adapted(each) for stack in _STACKS if stack.recognises(each)), each)
            if not callable(each) or hasattr(each, "state_dict"):
                raise UserError(
                    f"{label}: takes functions, and not {each!r:.60}; call a reward model inside a function"
                )
            own = name_of(each) if not name else f"{name} ({name_of(each)})" if is_list else name
            functions.append(UserFunction(each, own, seconds, objects))
        return cls(functions, [each.weight for each in found] if weights is None else weights)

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


def _of_rubric(rubric: Any) -> list[_Weighted]:
    """An environment's rubric is a group of others, each with its own parser."""
    if hasattr(rubric, "rubrics"):
        return [each for member in rubric.rubrics for each in _of_rubric(member)]
    objects = getattr(rubric, "class_objects", {})
    return [_Weighted(function, weight, objects) for function, weight in zip(rubric.funcs, rubric.weights, strict=True)]


def is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def is_paid(reward: float | None, paid_at: float) -> bool:
    """With room for rounding: 0.7 + 0.1 is under 0.8."""
    return reward is not None and reward >= paid_at - 1e-6 * abs(paid_at)
