"""Grades texts of our own making: in a worker, cached, counted and within a budget."""

import copy
import math
import pickle
import re
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from statistics import median

from projected_grpo.rewards.calling import RewardFault, UserFunction
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import Reward, Rewards
from projected_grpo.rewards.worker import HOW_TO_ALLOW, Isolation, Worker

MAX_CACHED = 200_000
FIRST_CALL_SECONDS, LEAST_SECONDS, SECONDS_AFTER_A_HANG = 120.0, 30.0, 3.0
SLOWDOWN = 50  # how many times its usual time a call may take
TOLERANCE = 1e-4  # on one thread, torch rounds otherwise than on several
_TOKEN = re.compile(r"\w+|\S")


class ChangedProblem(Problem):
    """One of our making. A fault on it is not the reward's."""


class OutOfCalls(Exception):
    pass


@dataclass
class _Function:
    function: UserFunction
    weight: float
    results: dict[int, float | RewardFault | None] = field(default_factory=dict)
    calls: int = 0
    has_hung: bool = False
    first_seconds: float = 0.0  # each new worker may have to load what the first call did
    seconds_each: list[float] = field(default_factory=list)


@dataclass
class _Shared:
    functions: list[_Function]
    limit: float = math.inf
    faults: dict[str, tuple[Answer, RewardFault]] = field(default_factory=dict)  # the shortest text for each cause
    on_call: Callable[[int], None] | None = None


class Grader:
    def __init__(self, reward: Reward, impatient: bool = False, writable: Sequence[str | Path] = ()) -> None:
        """An `impatient` one stops a call that takes far longer than the earlier ones, whatever its own limit."""
        self.reward, self.impatient = reward, impatient
        self._own = list(map(_Function, reward.functions, reward.weights))
        self.shared = _Shared(self._own)
        self.worker = Worker(reward.functions, writable)
        self._frame: Callable[[Answer], Answer] | None = None

    @property
    def isolation(self) -> Isolation:
        """It may turn to "none" at a function's first grading, so begin with a reply that is safe to grade here."""
        return self.worker.isolation

    def disagreement(self, answers: Sequence[Answer], scores: Sequence[Rewards]) -> str | None:
        """Why the worker cannot stand in for this process, where each function just gave its `scores`; else None.

        A reward may hide that it could not write a file or reach a helper. Noise is no disagreement.
        """
        for own, expected in zip(self._own, scores, strict=True) if answers and self.isolation != "none" else ():
            try:
                if _are_close(first := self._attempt(own, answers), expected):
                    continue
                if _are_close(first, self._attempt(own, answers)):
                    return f"{own.function.name}: gives other scores in a worker than here; {HOW_TO_ALLOW}"
            except RewardFault as fault:
                return f"{own.function.name}: works here, but in a worker it {fault.what}"
        return None

    def only(self, index: int) -> "Grader":
        """For one function of the list, with the same cache and budget."""
        part = copy.copy(self)
        part._own = [self.shared.functions[index]]
        return part

    def framed(self, frame: Callable[[Answer], Answer]) -> "Grader":
        """One that passes each answer through `frame` first, as to put it behind a tool call."""
        framed = copy.copy(self)
        framed._frame = frame
        return framed

    @property
    def functions(self) -> list[UserFunction]:
        return [each.function for each in self._own]

    @property
    def calls(self) -> int:
        """Gradings so far; for a list, by its most used function."""
        return max(each.calls for each in self.shared.functions)

    @property
    def calls_left(self) -> float:
        return self.shared.limit - self.calls

    @contextmanager
    def budget(self, calls: float) -> Iterator[None]:
        """The block ends early, and quietly, at the grading that would exceed `calls`."""
        outer, self.shared.limit = self.shared.limit, min(self.shared.limit, self.calls + calls)
        try:
            yield
        except OutOfCalls:
            pass
        finally:
            self.shared.limit = outer

    def pay(self, problem: Problem, text: str) -> float | None:
        return self.pays([Answer(problem, text)])[0]

    def pays(self, answers: Sequence[Answer], cached: bool = True) -> list[float | None]:
        """None where a function failed, or none gave a number."""
        answers = list(map(self._frame, answers)) if self._frame else answers
        each = [self._results(function, answers, cached) for function in self._own]
        pays: list[float | None] = []
        for results in zip(*each, strict=True):
            terms = [f.weight * own for f, own in zip(self._own, results, strict=True) if isinstance(own, float)]
            pays.append(sum(terms) if terms and not any(isinstance(own, RewardFault) for own in results) else None)
        return pays

    def fault(self, answer: Answer) -> RewardFault | None:
        results = (each.results.get(_key(answer)) for each in self._own)
        return next((result for result in results if isinstance(result, RewardFault)), None)

    def forget(self) -> None:
        """Later gradings see the reward as it is by then."""
        self.worker.stop()
        for each in self._own:
            each.results = {}

    def _results(self, own: _Function, answers: Sequence[Answer], cached: bool) -> list[float | RewardFault | None]:
        if not cached:
            return self._graded(own, answers) if answers else []
        if len(own.results) > MAX_CACHED:
            own.results = {}
        results = own.results
        if new := {key: answer for answer in answers if (key := _key(answer)) not in results}:
            results.update(zip(new, self._graded(own, list(new.values())), strict=True))
        return [results[_key(answer)] for answer in answers]

    def _graded(self, own: _Function, answers: Sequence[Answer]) -> list[float | RewardFault | None]:
        try:
            return list(self._attempt(own, answers))
        except RewardFault as fault:
            if len(answers) > 1:
                return [result for answer in answers for result in self._graded(own, [answer])]
            self._note(fault, answers[0])
            return [fault]

    def _attempt(self, own: _Function, answers: Sequence[Answer]) -> list[float | None]:
        if own.calls + len(answers) > self.shared.limit:
            raise OutOfCalls
        own.calls, started = own.calls + len(answers), time.perf_counter()
        if self.shared.on_call:
            self.shared.on_call(self.calls)
        with_ids = list(map(self._with_ids, answers))
        try:
            values = self.worker.attempt(own.function, with_ids, self._seconds(own, len(answers)))
        except RewardFault as fault:
            own.has_hung |= fault.hung
            raise
        seconds = time.perf_counter() - started
        own.first_seconds = own.first_seconds or seconds
        own.seconds_each = [*own.seconds_each[-15:], seconds / len(answers)]
        return values

    def _note(self, fault: RewardFault, answer: Answer) -> None:
        earlier = self.shared.faults.get(fault.kind)
        is_shorter = not earlier or len(answer.completion) < len(earlier[0].completion)
        if is_shorter and not isinstance(answer.problem, ChangedProblem):
            self.shared.faults[fault.kind] = answer, fault

    def _seconds(self, own: _Function, count: int) -> float:
        """There is always a limit, since a worker may wait for a thread that only the trainer has."""
        if own.function.seconds and not self.impatient:
            return own.function.seconds
        if not own.seconds_each:  # it may load a model
            return FIRST_CALL_SECONDS
        least = SECONDS_AFTER_A_HANG if own.has_hung else LEAST_SECONDS
        return max(least, SLOWDOWN * count * median(own.seconds_each), 2 * own.first_seconds)

    def _with_ids(self, answer: Answer) -> Answer:
        """Without a tokenizer, each word stands for a token, so that rewards for length and repetition work."""
        if len(answer.completion_ids):
            return answer
        if self.reward.encode:
            return replace(answer, completion_ids=self.reward.encode(answer.completion))
        return replace(answer, completion_ids=_word_ids(answer.completion))


@lru_cache(maxsize=256)  # one reply goes to many problems
def _word_ids(text: str) -> list[int]:
    return [zlib.crc32(word.encode(errors="replace")) % 32_000 for word in _TOKEN.findall(text) or [""]]


def _are_close(some: Rewards, others: Rewards) -> bool:
    return all(
        a is b if a is None or b is None else math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
        for a, b in zip(some, others, strict=True)
    )


def _key(answer: Answer) -> int:
    try:
        extras: bytes | str = pickle.dumps(answer.extras) if answer.extras else ""  # a repr cuts arrays short
    except Exception:
        extras = repr(answer.extras)
    return hash((answer.problem.id, answer.completion, repr(answer.turns), extras))
