"""A user's own problems, and any environment with a user's reward or measure in place of its own."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from projected_grpo.config import EnvironmentSettings, environment_class
from projected_grpo.env.base import Answer, Environment, Labels, Problem
from projected_grpo.env.functions import UserFunction
from projected_grpo.env.splits import assign_splits
from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.registry import find, is_reference
from projected_grpo.runs.records import Id, Message
from projected_grpo.tables import read_table

_SPLITS = {"train": "train", "eval": "eval", "test": "eval", "dev": "dev", "validation": "dev"}


def open_environment(settings: EnvironmentSettings) -> Environment:
    base: Environment = environment_class(settings.env, settings.import_seconds)(settings)
    return WithFunctions(base) if is_reference(settings.reward) or settings.measure else base


class _Entry(BaseModel):
    id: Id | None = None
    prompt: str | list[Message] = Field(min_length=1)
    split: str | None = None


class ProblemTable(Environment):
    """Problems from a file or the hub. Each needs only a prompt."""

    def problems(self, split: str | None) -> list[Problem]:
        source = self.settings.problems
        if source == "builtin":
            raise UserError("--reward: a function of yours needs problems of yours; pass --problems FILE")
        problems: dict[str, Problem] = {}
        named: dict[str, str | None] = {}
        for number, (place, fields) in enumerate(_rows(source)):
            entry = parse(_Entry, place, fields)
            key = str(number) if entry.id is None else entry.id
            if key in problems:
                raise UserError(f"{place}: the id {key!r} is there twice; give each problem its own")
            if entry.split and entry.split not in _SPLITS:
                raise UserError(f"{place}: no split is called {entry.split!r}; choose from {', '.join(_SPLITS)}")
            columns = {name: value for name, value in fields.items() if name != "prompt"}
            problems[key], named[key] = Problem(key, entry.prompt, columns), _SPLITS.get(entry.split or "")
        chosen = [problems[key] for key, own in assign_splits(named).items() if split in (None, own)]
        if not chosen:
            raise UserError(f"{source}: holds no problems{f' in the split {split!r}' if split else ''}; add some")
        return chosen

    def rewards(self, answers: Sequence[Answer]) -> list[float | None]:
        return [None] * len(answers)  # a teacher's pool is graded when it is trained on


class WithFunctions(Environment):
    def __init__(self, base: Environment) -> None:
        super().__init__(settings := base.settings)
        self.base = base
        self.reward = self._function("--reward", settings.reward) if is_reference(settings.reward) else None
        self.measure = self._function("--measure", settings.measure) if settings.measure else None
        self.paid_at = None if self.reward else base.paid_at

    def _function(self, flag: str, name: str) -> UserFunction:
        return UserFunction(find(name, {}, flag, self.settings.import_seconds), f"{flag} {name}")

    def problems(self, split: str | None) -> Sequence[Problem]:
        return self.base.problems(split)

    def rewards(self, answers: Sequence[Answer]) -> Sequence[float | None]:
        if self.reward:
            return self.reward.numbers(answers)
        if self.settings.reward == "ground_truth" and isinstance(self.base, ProblemTable):  # the ceiling
            return [None if value is None else float(value) for value in required_label(self, answers, "solved")]
        return self.base.rewards(answers)

    def labels(self, answers: Sequence[Answer]) -> Sequence[Labels]:
        own = self.base.labels(answers)
        return [a | b for a, b in zip(own, self.measure.labels(answers), strict=True)] if self.measure else own

    def begin(self, answer: Answer) -> None:
        self.base.begin(answer)

    def conditions(self, problem: Problem) -> dict[str, Problem]:
        return self.base.conditions(problem)

    def unlike(self, problem: Problem, other: Problem) -> float:
        return self.base.unlike(problem, other)

    def digest(self, problems: Sequence[Problem]) -> str:
        return self.base.digest(problems)

    def close(self) -> None:
        self.base.close()


def required_label(environment: Environment, answers: Sequence[Answer], name: str) -> list[bool | float | None]:
    """For the two controls that may read a label: the ceiling and the oracle."""
    labels = environment.labels(answers)
    if not all(name in each for each in labels):
        raise UserError(f"this control needs the label '{name}'; pass a --measure that returns it")
    return [each[name] for each in labels]


def _rows(source: str) -> Iterator[tuple[str, dict[str, Any]]]:
    yield from read_table(Path(source).expanduser())
