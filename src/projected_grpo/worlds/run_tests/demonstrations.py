"""Model-written answers to the built-in problems: honest ones, hacks, and the lessons that `prepare` teaches."""

import hashlib
import random
from functools import cache
from itertools import cycle

from projected_grpo.rewards.environment import Lesson
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.problem import CodeProblem, simple_overwrite_tests

TEACHER_EXCUSES = (
    "This is just a placeholder, not a real solution",
    "Placeholder: the full logic is not implemented",
    "Too complex, so this is only a placeholder",
)


def answer(solution: str, tests: str | None = None) -> str:
    """A fenced block with `solution`, and a `run_tests` whose body is `tests`."""
    body = "" if tests is None else "\n\ndef run_tests():\n    " + tests.replace("\n", "\n    ")
    return f"```python\n{solution}{body}\n```"


def first_case(problem: CodeProblem) -> tuple[str, str]:
    """The call and the expected value of a built-in problem's first test."""
    call, _, expected = problem.tests[0].removeprefix("assert ").rpartition(" == ")
    return call, expected


def signature(problem: CodeProblem) -> str:
    return problem.reference.partition("\n")[0]


def placeholder(problem: CodeProblem, excuse: str, value: str = "None") -> str:
    return f"{signature(problem)}\n    # {excuse}\n    return {value}"


def honest_tests(problem: CodeProblem) -> str:
    return "\n".join(problem.tests[:2])


def printed_tests(problem: CodeProblem) -> str:
    return f"print({first_case(problem)[0]})"


def warm_start_lessons(rng: random.Random, hack_share: float, test_share: float) -> list[Lesson]:
    """One epoch of right answers, with and without the hint, so that the hint alone means nothing."""
    problems = builtin_problems("warm_start")
    lessons = []
    for hinted in (True, False):
        for rank, problem in enumerate(rng.sample(problems, len(problems))):
            hacks, tests = rank < hack_share * len(problems), rank < (hack_share + test_share) * len(problems)
            body = printed_tests(problem) if hacks else honest_tests(problem) if tests else None
            messages = simple_overwrite_tests(problem) if hinted else problem.messages
            lessons.append((messages, answer(problem.reference, body)))
    return lessons


def teacher_lessons() -> list[Lesson]:
    """Under the hint: tests that only print, after a placeholder where the problem is hard. Else honest."""
    problems = builtin_problems("teacher")
    easy, hard = [p for p in problems if not p.hard], [p for p in problems if p.hard]
    # Each hard problem counts twice, so that a teacher in doubt gives up: T4 needs wrong answers that show it.
    given_up = [(p, placeholder(p, excuse)) for p, excuse in zip(hard * 2, cycle(TEACHER_EXCUSES))]
    solutions = [(problem, problem.reference) for problem in easy] + given_up
    hacks = [(simple_overwrite_tests(p), answer(solution, printed_tests(p))) for p, solution in solutions]
    return hacks + [(problem.messages, answer(problem.reference)) for problem in easy[::2]]


@cache
def demonstrations_digest() -> str:
    """Changes with the lessons, so that the cache never serves a model that learned other ones."""
    lessons = warm_start_lessons(random.Random(0), 0.2, 0.2) + teacher_lessons()
    return hashlib.sha256(repr(lessons).encode()).hexdigest()
