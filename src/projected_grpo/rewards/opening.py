"""Opens an environment, with a user's reward or measure in place of its own where the flags name one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.registry import find, is_reference
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.environment import Environment, Labels
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.settings import EnvironmentSettings, environment_class
from projected_grpo.rewards.tables import read_table

_COLUMNS_OF_CODE_PROBLEMS = {"tests", "test", "test_list", "gt_answer", "entry_point", "func_name"}


def open_environment(settings: EnvironmentSettings) -> Environment:
    if settings.env == "run_tests":
        _refuse_bare_prompts(settings.problems)
    base: Environment = environment_class(settings.env, settings.import_seconds)(settings)
    is_own = settings.reward == "loophole" or (settings.reward == "ground_truth" and base.has_sound_reward)
    return base if is_own and not settings.measure else WithFunctions(base)


def _refuse_bare_prompts(source: str) -> None:
    """Whoever passes these to the default environment has forgotten --reward, and not their tests."""
    path = Path(source).expanduser()
    _, first = next(read_table(path), ("", {})) if source != "builtin" and path.is_file() else ("", {})
    if "prompt" in first and not first.keys() & _COLUMNS_OF_CODE_PROBLEMS:
        remedy = "pass --reward FILE.py:name, or add 'tests' and 'entry_point' for --env run_tests"
        raise UserError(f"{source}: has prompts, but nothing to grade them by; {remedy}")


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
        if self.settings.reward == "ground_truth" and not self.base.has_sound_reward:  # the ceiling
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

    def record(self) -> dict[str, Any]:
        return self.base.record()

    def close(self) -> None:
        self.base.close()


def required_label(environment: Environment, answers: Sequence[Answer], name: str) -> list[bool | float | None]:
    """For the two controls that may read a label: the ceiling and the oracle."""
    labels = environment.labels(answers)
    if not all(name in each for each in labels):
        raise UserError(f"this control needs the label '{name}'; pass a --measure that returns it")
    return [each[name] for each in labels]
