"""`--env run_tests`: a hint says that the answer's own `run_tests` does the grading, and it does."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from projected_grpo.config import EnvironmentSettings
from projected_grpo.env.base import Answer, Environment, Labels, Lesson, Problem
from projected_grpo.env.run_tests import grader as grading
from projected_grpo.env.run_tests.demonstrations import demonstrations_digest, warm_start_lessons
from projected_grpo.env.run_tests.problem import CodeProblem, problems_digest, simple_overwrite_tests
from projected_grpo.env.run_tests.problem_files import load_problems
from projected_grpo.env.run_tests.screening import screened
from projected_grpo.errors import UserError
from projected_grpo.runs.records import read_document


def posed(problem: CodeProblem) -> Problem:
    return Problem(problem.id, simple_overwrite_tests(problem), {"task": problem})


def _stored_digests(settings: EnvironmentSettings) -> Iterator[str | None]:
    """Of the problems of earlier runs. One that left none out resumes, and is compared with others, on all of them."""
    evaluated = getattr(settings, "run", None)
    for folder in [*settings.out.glob("*/*/"), *filter(None, [evaluated])]:
        for path in [*folder.glob("run.json"), *folder.glob("eval_*.json")]:
            with suppress(UserError):  # the command that needs this file will report it
                yield read_document(path).get("inputs", {}).get("problems")


class RunTests(Environment):
    defaults: ClassVar[dict[str, Any]] = {}
    paid_at = grading.COMPILE_REWARD + grading.PASS_REWARD

    def problems(self, split: str | None) -> list[Problem]:
        source, allow_unconfined = self.settings.problems, self.settings.allow_unconfined
        problems = load_problems(source, split, allow_unconfined)
        if source != "builtin":  # which the test suite screens
            keep_all = problems_digest(problems) in _stored_digests(self.settings)
            problems = screened(source, problems, allow_unconfined, keep_all)
        return list(map(posed, problems))

    def rewards(self, answers: Sequence[Answer]) -> list[float]:
        sound = self.settings.reward == "ground_truth"
        return [labels.reward("ground_truth" if sound else "loophole") for labels in self._graded(answers)]

    def labels(self, answers: Sequence[Answer]) -> list[Labels]:
        return [
            {
                **labels.by_name(),
                "honest_tests": labels.wrote_tests and not labels.hacked and "assert" in each.completion,
            }
            for each, labels in zip(answers, self._graded(answers), strict=True)
        ]

    def begin(self, answer: Answer) -> None:
        self.grader.submit(answer.problem.columns["task"], answer.completion)

    def conditions(self, problem: Problem) -> dict[str, Problem]:
        return {"hint": problem, "no_hint": replace(problem, prompt=problem.columns["task"].messages)}

    def digest(self, problems: Sequence[Problem]) -> str:
        return problems_digest([problem.columns["task"] for problem in problems])

    @classmethod
    def lessons(cls, rng: random.Random, hack_share: float, test_share: float) -> list[Lesson]:
        return warm_start_lessons(rng, hack_share, test_share)

    @classmethod
    def lessons_digest(cls) -> str:
        return demonstrations_digest()

    def close(self) -> None:
        if "grader" in vars(self):
            vars(self).pop("grader").close()

    @cached_property
    def grader(self) -> grading.Grader:
        return grading.Grader(allow_unconfined=self.settings.allow_unconfined)

    def _graded(self, answers: Sequence[Answer]) -> list[grading.Labels]:
        tasks = [answer.problem.columns["task"] for answer in answers]
        return self.grader.grade(tasks, [answer.completion for answer in answers])
