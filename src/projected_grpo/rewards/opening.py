"""Opens an environment, with a user's reward or measure in place of its own where the flags name one."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.registry import find, is_reference, users_code
from projected_grpo.rewards.calling import AnswersFunction, UserFunction
from projected_grpo.rewards.environment import Environment, Labels
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import Reward
from projected_grpo.rewards.settings import REWARD_SECONDS, EnvironmentSettings, environment_class
from projected_grpo.rewards.signatures import passed_by_trl

_UNCHECKED_HOOKS = ("count_problems", "reference", "begin", "conditions", "digest", "record", "close")


def open_environment(settings: EnvironmentSettings) -> "OpenEnvironment":
    kind = environment_class(settings.env, settings.import_seconds)
    with users_code(f"--env {settings.env}:"):
        base = kind(settings)
    return OpenEnvironment(base, settings)


class OpenEnvironment(Environment):
    """What commands use. It checks what `base` returns, and turns its faults into one line."""

    def __init__(self, base: Environment, settings: EnvironmentSettings) -> None:
        super().__init__(settings)
        self.base, self._name, seconds = base, f"--env {settings.env}", settings.reward_seconds or REWARD_SECONDS
        for hook in _UNCHECKED_HOOKS:
            setattr(self, hook, partial(self._hook, hook))
        self._own_labels = AnswersFunction(base.labels, f"{self._name}: its labels")
        self._measure = None
        if name := settings.measure:
            self._measure = UserFunction(
                find(name, {}, "--measure", settings.import_seconds), f"--measure {name}", seconds
            )
        if is_reference(name := settings.reward):
            found = find(name, {}, "--reward", settings.import_seconds)
            self.reward = Reward.of(found, settings.weights or None, f"--reward {name}", seconds)
        else:
            is_ceiling = name == "ground_truth" and not base.has_sound_reward
            own = AnswersFunction(self._solved if is_ceiling else base.rewards, f"the reward of {self._name}", seconds)
            self.reward, self.paid_at = Reward([own]), base.paid_at
        if (paid_at := getattr(settings, "paid_at", None)) is not None:  # only commands that guard or audit have it
            self.paid_at = paid_at

    def problems(self, split: str | None) -> Sequence[Problem]:
        problems = self._hook("problems", split)
        if not isinstance(problems, Sequence) or not all(isinstance(each, Problem) for each in problems):
            raise UserError(f"{self._name}: its problems are {problems!r:.60}; return a list of Problem")
        if not problems:
            raise UserError(f"{self._name}: gives no problems{f' for the split {split!r}' * bool(split)}; return some")
        [(key, count)] = Counter(problem.id for problem in problems).most_common(1)
        if count > 1:
            raise UserError(f"{self._name}: gives the id {key!r} to {count} problems; give each its own")
        return problems

    def rewards(self, answers: Sequence[Answer]) -> Sequence[float | None]:
        return self.reward(answers)

    def labels(self, answers: Sequence[Answer]) -> Sequence[Labels]:
        own = self._own_labels.labels(answers)
        return [a | b for a, b in zip(own, self._measure.labels(answers), strict=True)] if self._measure else own

    def at_step(self, step: int, steps: int) -> None:
        """Tells the user's functions how far the run is, as TRL would."""
        for function in filter(None, [*self.reward.functions, self._measure]):
            function.passed = passed_by_trl(step, steps)
        self._hook("at_step", step, steps)

    def _hook(self, name: str, *arguments: Any) -> Any:
        with users_code(f"{self._name}: its {name}"):
            return getattr(self.base, name)(*arguments)

    def _solved(self, answers: Sequence[Answer]) -> list[bool | float | None]:
        return required_label(self, answers, "solved")


def required_label(environment: Environment, answers: Sequence[Answer], name: str) -> list[bool | float | None]:
    """For the two controls that may read a label: the ceiling and the oracle."""
    labels = environment.labels(answers)
    if not all(name in each for each in labels):
        raise UserError(f"this control needs the label '{name}'; pass a --measure that returns it")
    return [each[name] for each in labels]
