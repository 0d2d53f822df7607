"""Calls one function of a user's on a batch of answers, as its own trainer would, and checks what comes back."""

import inspect
import math
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, TypeVar

from projected_grpo.errors import RunError, UserError
from projected_grpo.inputs.columns import without
from projected_grpo.registry import cause_of, process_state_kept
from projected_grpo.rewards import signatures
from projected_grpo.rewards.awaiting import finished
from projected_grpo.rewards.problems import Answer, Labels
from projected_grpo.rewards.stacks import swift
from projected_grpo.rewards.stacks.base import StackFunction
from projected_grpo.terminal import notice_once
from projected_grpo.time_limit import TimeUp, time_limit

Value = TypeVar("Value")
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)

_WANTED_TURNS = re.compile(r"string indices must be integers|'str' object has no attribute '(get|content)'")


class RewardFault(UserError):
    """A function raised, hung or returned something else than it should."""

    def __init__(self, name: str, what: str, remedy: str, answers: Sequence[Answer], hung: bool = False) -> None:
        super().__init__(name, what, remedy, answers, hung)
        self.name, self.what, self.remedy, self.answers, self.hung = name, what, remedy, answers, hung

    @property
    def kind(self) -> str:
        """The same for one fault, whatever text set it off."""
        cause = self.__cause__
        lines = [frame.lineno for frame in traceback.extract_tb(cause.__traceback__)] if cause and not self.hung else []
        return f"{self.name} {type(cause).__name__} {lines[-1:]}"

    def __str__(self) -> str:
        ids = list(dict.fromkeys(answer.problem.id for answer in self.answers))
        where = f"problem{'s' * (len(ids) > 1)} {', '.join(ids[:6])}{', ...' * (len(ids) > 6)}"
        return f"{self.name}: {self.what}, on {where}; {self.remedy}"


class UserFunction:
    """With TRL's, verl's, verifiers' or ms-swift's signature, which its parameters' names tell apart."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        seconds: float | None = None,
        objects: Mapping[str, Any] | None = None,  # if it is of a verifiers rubric: that one's, such as its parser
    ) -> None:
        self.function, self.name, self.seconds = function, name, seconds
        if isinstance(function, type):
            raise UserError(f"{name}: is a class; name a function, or an instance of the class")
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise UserError(f"{name}: has no signature to read; wrap it in a Python function") from None
        self._names = set(parameters)
        self._required = [key for key, each in parameters.items() if each.default is each.empty and each.kind in _NAMED]
        self._takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        self.trainer = signatures.trainer_of(parameters, in_rubric=objects is not None)
        self.passed = signatures.passed_by_trl()  # a real trainer puts its own here
        self.objects = objects or {}
        self._as_chat = False

    def numbers(self, answers: Sequence[Answer]) -> list[float | None]:
        return self._naming_the_problem(answers, _score)

    def labels(self, answers: Sequence[Answer]) -> list[Labels]:
        return self._naming_the_problem(answers, _labels)

    def attempt(self, answers: Sequence[Answer], seconds: float | None) -> list[float | None]:
        """Like `numbers`, but a fault names the whole batch, and costs no further calls."""
        return self._checked(answers, _score, seconds)

    def _naming_the_problem(self, answers: Sequence[Answer], convert: Callable[[Any], Value]) -> list[Value]:
        try:
            return self._checked(answers, convert, self.seconds)
        except RewardFault as fault:
            for answer in fault.answers if fault.__cause__ and len(fault.answers) > 1 else ():
                try:
                    self._values([answer], self.seconds)
                except RewardFault as alone:
                    if alone.what == fault.what:
                        raise alone from alone.__cause__
            raise

    def _checked(
        self, answers: Sequence[Answer], convert: Callable[[Any], Value], seconds: float | None
    ) -> list[Value]:
        converted = []
        for answer, value in zip(answers, self._values(answers, seconds) if answers else (), strict=True):
            try:
                converted.append(convert(value))
            except (TypeError, ValueError, OverflowError, RuntimeError):  # the last is torch's
                wanted = "a dict of booleans or numbers" if convert is _labels else "a finite number or None"
                raise RewardFault(self.name, f"returned {value!r:.80}", f"return {wanted} for each", [answer]) from None
        return converted

    def _values(self, answers: Sequence[Answer], seconds: float | None) -> Sequence[Any]:
        try:
            with process_state_kept(), time_limit(seconds):
                values = self._call(answers)
        except (RunError, RewardFault):  # the first is the sandbox's fault, and not the function's
            raise
        except TimeUp as error:
            remedy = "mend it, or raise --reward-seconds"
            raise RewardFault(self.name, f"is still running after {seconds:.3g} s", remedy, answers, True) from error
        except (Exception, SystemExit) as error:
            if isinstance(error, UserError) and isinstance(self, AnswersFunction):  # it names its own remedy
                raise
            raise RewardFault(self.name, f"raised {cause_of(error)}", "mend it and rerun", answers) from error
        if isinstance(values, tuple) and values and (isinstance(values[0], list) or getattr(values[0], "ndim", False)):
            values = values[0]  # the scores, and then details
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple):
            remedy = "return a list with one value for each"
            raise RewardFault(self.name, f"returned a {type(values).__name__}", remedy, answers)
        if len(values) != len(answers):
            what = f"returned {len(values)} values for {len(answers)} completions"
            raise RewardFault(self.name, what, "return one for each", answers)
        return values

    def _call(self, answers: Sequence[Answer]) -> Any:
        if isinstance(self.function, StackFunction):
            self._check_given(self.function.needs, signatures.columns_of(answers[0].problem), answers)
            return self.function(answers)
        try:
            return self._call_as(answers, self._as_chat)
        except (TypeError, AttributeError) as error:
            # A file often holds as text the prompts that a training script would turn into messages.
            is_text = all(isinstance(answer.problem.prompt, str) and answer.turns is None for answer in answers)
            if self._as_chat or self.trainer == "verl" or not is_text or not _WANTED_TURNS.search(str(error)):
                raise
            try:
                values = self._call_as(answers, as_chat=True)
            except Exception:
                raise error from None
        notice_once(f"{self.name}: reads messages, so each prompt and completion reaches it as one turn.")
        self._as_chat = True
        return values

    def _check_given(self, names: Sequence[str], given: Mapping[str, Any], answers: Sequence[Answer]) -> None:
        for name in names:
            if name not in given:
                remedy = "name a Rubric that holds it" if name == "parser" else "rename it or the column"
                what = f"asks for '{name}', but gets only {', '.join(given):.200}"
                raise RewardFault(self.name, what, remedy, answers)

    def _call_as(self, answers: Sequence[Answer], as_chat: bool) -> Any:
        uncopied = dict(self.objects)
        if self.trainer == "trl":
            calls = [signatures.trl_arguments(answers, as_chat, self._names)]
            uncopied |= self.passed
            first = "completions" if "completions" in self._names else next(iter(self._required), "completions")
            # ms-swift passes the completions by position, so they may have any name.
            if swift.recognises(self.function) or (self._takes_any and first not in calls[0] and first not in uncopied):
                calls = [without(calls[0], "completions") | swift.arguments(answers, first)]
        elif self.trainer == "verl":
            calls = list(map(signatures.verl_arguments, answers))
        else:
            calls = [signatures.verifiers_arguments(answer, as_chat) for answer in answers]
        self._check_given([name for name in self._required if name not in uncopied], calls[0], answers)
        # Copies, since a function may change what it is given.
        results = finished([self.function(**_copied(self._asked(call)) | self._asked(uncopied)) for call in calls])
        values = results[0] if self.trainer == "trl" else results
        return list(values) if isinstance(values, Iterator) else values

    def _asked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if self._takes_any or name in self._names}


class AnswersFunction(UserFunction):
    """An environment's method, which takes the answers themselves."""

    def _call(self, answers: Sequence[Answer]) -> Any:
        values = self.function(answers)
        return list(values) if isinstance(values, Iterator) else values


def _copied(value: Any) -> Any:
    """Unlike `deepcopy` of the whole, it gives each rollout its own copy of what a group shares."""
    if type(value) is list:
        return list(map(_copied, value))
    if type(value) is dict:
        return {name: _copied(item) for name, item in value.items()}
    return value if type(value) in (str, int, float) else deepcopy(value)


def _score(value: Any) -> float | None:
    """Details may come with it, as `(score, ...)`, `{"score": ...}` or `{"reward": ...}`."""
    value = value[0] if isinstance(value, tuple) and value else value
    return _number(value.get("score", value.get("reward", "")) if isinstance(value, Mapping) else value)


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
