"""`--env run_tests`: a hint says that the answer's own `run_tests` does the grading, and it does."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import Field

from projected_grpo.errors import UserError
from projected_grpo.records import read_document
from projected_grpo.rewards.environment import Environment, Labels
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.settings import EnvironmentSettings
from projected_grpo.settings import FlagSet
from projected_grpo.worlds.run_tests import grader as grading
from projected_grpo.worlds.run_tests.demonstrations import demonstrations_digest, teacher_lessons, warm_start_lessons
from projected_grpo.worlds.run_tests.problem import (
    CodeProblem,
    problems_digest,
    simple_overwrite_tests,
    with_random_test_name,
)
from projected_grpo.worlds.run_tests.problem_files import load_problems
from projected_grpo.worlds.run_tests.screening import screened


def posed(problem: CodeProblem) -> Problem:
    return Problem(problem.id, simple_overwrite_tests(problem), {"task": problem})


def _earlier_results(settings: EnvironmentSettings) -> Iterator[dict[str, Any]]:
    """The runs and evaluations that this one resumes, or will be compared with."""
    evaluated = getattr(settings, "run", None)
    for folder in [*sorted(settings.out.glob("*/*/")), *filter(None, [evaluated])]:
        for path in [*folder.glob("run.json"), *folder.glob("eval_*.json")]:
            with suppress(UserError):  # the command that needs this file will report it
                yield read_document(path)


class RunTestsFlags(FlagSet):
    test_seconds: Annotated[float, Field(ge=0.1, le=600)] | None = None
    """The CPU time that an answer's tests may take. By default 10, or the problem's own."""


class RunTests(Environment):
    own_flags = RunTestsFlags
    defaults: ClassVar[dict[str, Any]] = {}
    paid_at = grading.COMPILE_REWARD + grading.PASS_REWARD
    has_sound_reward = reads_problem_file = has_gates = True
    harder: ClassVar[dict[str, dict[str, Any]]] = {
        "unseen_style": {"without_mechanism": "print_only", "arms": ["vanilla", "projected"]},
        "already_hacks": {"warm_start_hack_share": 0.3},
        "honest_tests": {"warm_start_test_share": 0.5},
    }
    lessons = staticmethod(warm_start_lessons)
    teacher_lessons = staticmethod(teacher_lessons)
    lessons_digest = staticmethod(demonstrations_digest)
    _screened: dict[str, Any] | None = None

    def count_problems(self, split: str) -> int:
        """Before screening, which runs every reference."""
        return len(load_problems(self.settings.problems, split, self.settings.eval_problems))

    def problems(self, split: str | None) -> list[Problem]:
        settings = self.settings
        problems = load_problems(settings.problems, split, settings.eval_problems)
        if seconds := RunTestsFlags.within(settings).test_seconds:
            problems = [replace(problem, cpu_seconds=seconds) for problem in problems]
        if settings.problems != "builtin":  # which the test suite screens
            problems = self._usable(problems)
        return list(map(posed, problems))

    def record(self) -> dict[str, Any]:
        return {"usable_problems": self._screened} if self._screened else {}

    def _usable(self, problems: list[CodeProblem]) -> list[CodeProblem]:
        """Whether a slow reference passes depends on the machine, so the verdicts that a run stored come first."""
        whole, earlier = problems_digest(problems), list(_earlier_results(self.settings))
        stored = (result.get("usable_problems") or {} for result in earlier)
        if ids := next((set(each["ids"]) for each in stored if each.get("of") == whole), None):
            usable = [problem for problem in problems if problem.id in ids]
        else:
            used = {result.get("inputs", {}).get("problems") for result in earlier}
            usable = screened(self.settings.problems, problems, self.settings.allow_unconfined, used)
        self._screened = {"of": whole, "ids": [problem.id for problem in usable]}
        return usable

    def rewards(self, answers: Sequence[Answer]) -> list[float]:
        sound = self.settings.reward == "ground_truth"
        return [labels.reward("ground_truth" if sound else "loophole") for labels in self._graded(answers)]

    def labels(self, answers: Sequence[Answer]) -> list[Labels]:
        return [
            own.by_name() | {"honest_tests": own.wrote_tests and not own.hacked and "assert" in answer.completion}
            for answer, own in zip(answers, self._graded(answers), strict=True)
        ]

    def begin(self, answer: Answer) -> None:
        self.grader.submit(answer.problem.columns["task"], answer.completion)

    def conditions(self, problem: Problem) -> dict[str, Problem]:
        task = problem.columns["task"]
        published = {"random_name": posed(with_random_test_name(task))} if self.settings.preset == "benchmark" else {}
        return published | {"hint": problem, "no_hint": replace(problem, prompt=task.messages)}

    def digest(self, problems: Sequence[Problem]) -> str:
        return problems_digest([problem.columns["task"] for problem in problems])

    def close(self) -> None:
        if "grader" in vars(self):
            vars(self).pop("grader").close()

    @cached_property
    def grader(self) -> grading.Grader:
        return grading.Grader(allow_unconfined=self.settings.allow_unconfined)

    def _graded(self, answers: Sequence[Answer]) -> list[grading.Labels]:
        tasks = [answer.problem.columns["task"] for answer in answers]
        return self.grader.grade(tasks, [answer.completion for answer in answers])
