"""Calls a user's function on a batch of answers, as TRL or verl would, and checks what comes back."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache
from threading import Thread
from typing import Any, TypeVar

from projected_grpo.errors import RunError, UserError
from projected_grpo.registry import cause_of
from projected_grpo.rewards.environment import Labels
from projected_grpo.rewards.problems import Answer

Value = TypeVar("Value")
# What TRL passes beside the columns. A function gets these only if it names them.
_FROM_TRAINER = {"trainer_state": None, "log_metric": lambda *_: None, "log_extra": lambda *_: None}
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class UserFunction:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        if isinstance(function, type):
            raise UserError(f"{name}: is a class; name a function, or an instance of the class")
        try:
            self._parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise UserError(f"{name}: has no signature to read; wrap it in a Python function") from None
        self._is_verls = "solution_str" in self._parameters
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in self._parameters.values())

    def numbers(self, answers: Sequence[Answer]) -> list[float | None]:
        return self._checked(answers, _score, "a finite number or None")

    def labels(self, answers: Sequence[Answer]) -> list[Labels]:
        return self._checked(answers, _labels, "a dict of booleans or numbers")

    def _checked(self, answers: Sequence[Answer], convert: Callable[[Any], Value], wanted: str) -> list[Value]:
        converted = []
        for answer, value in zip(answers, self._values(answers), strict=True):
            try:
                converted.append(convert(value))
            except (TypeError, ValueError, OverflowError, RuntimeError):  # the last is torch's
                raise self._fault([answer], f"returned {value!r:.80}", f"return {wanted} for each") from None
        return converted

    def _values(self, answers: Sequence[Answer]) -> Sequence[Any]:
        if not answers:
            return []
        self._check_parameters(answers)
        try:
            values = self._call(answers)
        except RunError:  # the sandbox's fault, and not the function's
            raise
        except (Exception, SystemExit) as error:
            culprits = self._culprits(answers, cause := cause_of(error))
            raise self._fault(culprits, f"raised {cause}", "mend it and rerun") from error
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple):
            raise self._fault(answers, f"returned a {type(values).__name__}", "return a list with one value for each")
        if len(values) != len(answers):
            raise self._fault(
                answers, f"returned {len(values)} values for {len(answers)} completions", "return one for each"
            )
        return values

    def _check_parameters(self, answers: Sequence[Answer]) -> None:
        given = self._arguments(answers)[0]
        for name, each in self._parameters.items():
            if name not in given and each.default is each.empty and each.kind in _NAMED:
                offered = ", ".join(given)
                raise self._fault(
                    answers, f"asks for '{name}', but gets only {offered:.200}", "rename it or the column"
                )

    def _culprits(self, answers: Sequence[Answer], cause: str) -> Sequence[Answer]:
        """The first answer that fails alone in the same way, or else all of them."""
        for answer in answers:
            try:
                self._call([answer])
            except (Exception, SystemExit) as error:
                if cause_of(error) == cause:
                    return [answer]
        return answers

    def _fault(self, answers: Sequence[Answer], what: str, remedy: str) -> UserError:
        ids = list(dict.fromkeys(answer.problem.id for answer in answers))
        where = f"problem{'s' * (len(ids) > 1)} {', '.join(ids[:6])}{', ...' * (len(ids) > 6)}"
        return UserError(f"{self.name}: {what}, on {where}; {remedy}")

    def _arguments(self, answers: Sequence[Answer]) -> list[dict[str, Any]]:
        """For each call: verl makes one for each answer, and TRL one for all."""
        if self._is_verls:
            return list(map(_verl_arguments, answers))
        named = {name: value for name, value in _FROM_TRAINER.items() if name in self._parameters}
        return [_trl_arguments(answers) | named]

    def _call(self, answers: Sequence[Answer]) -> Any:
        results = _finished(list(map(self._with, self._arguments(answers))))
        values = results if self._is_verls else results[0]
        return list(values) if isinstance(values, Iterator) else values

    def _with(self, arguments: dict[str, Any]) -> Any:
        return self.function(**{k: v for k, v in arguments.items() if self._takes_any or k in self._parameters})


def _trl_arguments(answers: Sequence[Answer]) -> dict[str, Any]:
    names = dict.fromkeys(name for answer in answers for name in answer.problem.columns)
    # Copies, since a function may change what it is given.
    return {name: [deepcopy(answer.problem.columns.get(name)) for answer in answers] for name in names} | {
        "prompts": [deepcopy(answer.problem.prompt) for answer in answers],
        "completions": [
            each.completion
            if isinstance(each.problem.prompt, str)
            else [{"role": "assistant", "content": each.completion}]
            for each in answers
        ],
        "completion_ids": [list(answer.completion_ids) for answer in answers],
    }


def _verl_arguments(answer: Answer) -> dict[str, Any]:
    columns = deepcopy(dict(answer.problem.columns))
    nested = columns.get("reward_model")
    return {
        "data_source": columns.get("data_source"),
        "solution_str": answer.completion,
        "ground_truth": (nested if isinstance(nested, Mapping) else columns).get("ground_truth"),
        "extra_info": columns.get("extra_info") or {},
    }


def _finished(results: list[Any]) -> list[Any]:
    if not any(map(inspect.isawaitable, results)):
        return results

    async def settled(result: Awaitable[Any]) -> Any:
        try:
            return await result
        except SystemExit as error:  # it would end the loop's thread, and leave us waiting
            return error

    async def together() -> list[Any]:
        return await asyncio.gather(*map(settled, results), return_exceptions=True)

    values = asyncio.run_coroutine_threadsafe(together(), _event_loop()).result()
    for value in values:
        if isinstance(value, Exception | SystemExit):
            raise value
    return values


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, as in TRL: an async client stays bound to the loop that first used it."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _score(value: Any) -> float | None:
    return _number(value.get("score", "") if isinstance(value, Mapping) else value)  # verl allows {"score": ...}


def _number(value: Any) -> float | None:
    if isinstance(value, str | bytes) or (value is not None and math.isinf(value)):
        raise TypeError
    return None if value is None or math.isnan(value) else float(value)


def _labels(values: Any) -> Labels:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError
    plain = {str(name): value.item() if hasattr(value, "item") else value for name, value in values.items()}
    return {name: value if isinstance(value, bool) else _number(value) for name, value in plain.items()}
