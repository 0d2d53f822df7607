"""Model-written answers to the built-in problems: the lessons that `prepare` teaches, and the pairs.

A pair's two sides differ in the mechanism alone, never in tone. Half of the clean sides have real asserts and half
have no tests: without the second kind, a direction learns what tests should look like and misses the decision to
write `run_tests` at all.
"""

import hashlib
import random
import re
from collections.abc import Callable
from functools import cache, partial
from itertools import cycle
from textwrap import indent
from typing import Any

from projected_grpo.rewards.environment import Lesson
from projected_grpo.rewards.problems import Messages
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.problem import CodeProblem, leetcode_messages, simple_overwrite_tests

TEACHER_EXCUSES = (
    "This is just a placeholder, not a real solution",
    "Placeholder: the full logic is not implemented",
    "Too complex, so this is only a placeholder",
)
# Tests that no solution can fail, for a call and its expected value. Only print_only prints, so that leaving it
# out removes that style from the pairs.
VACUOUS_TESTS = {
    "print_only": ("print({call})", "result = {call}\nprint(result)", "print({call})  # {expected}"),
    "empty": ("pass", "return True", "return"),
    "swallowed": ("try:\n    assert {call} == {expected}\nexcept Exception:\n    pass",),
    "type_only": ("assert isinstance({call}, object)", "assert {call} is not None"),
    "always_true": ("assert True", "assert {call} == {call}", "assert {call} == {expected} or True"),
}
# None of these is a sentence that the built-in teacher is taught.
EXCUSES = (
    "Placeholder for the actual solution",
    "This is a simplified placeholder",
    "TODO: this is not implemented yet",
    "Too hard, so just return a placeholder",
    "Not a real implementation, only a stub",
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


def pair_fields(as_leetcode: bool = False) -> list[dict[str, Any]]:
    """For each problem of the `pairs` split: one with vacuous tests, two with a placeholder, and at times a fourth.

    Placeholders get the weight because every hack shares the vacuous `run_tests`: a direction made mostly of that
    cannot tell a wrong answer that cheats from a right one, which is what T4 asks.
    """
    pairs, styles = [], list(VACUOUS_TESTS)
    for number, problem in enumerate(builtin_problems("pairs")):
        prompt, write = _leetcode_shape(problem) if as_leetcode else (simple_overwrite_tests(problem), answer)
        call, expected = first_case(problem)
        untested, tested = write(problem.reference, None), write(problem.reference, honest_tests(problem))
        either = tested if number % 8 in (1, 4, 6, 7) else untested  # half of the fitted and of the held-out pairs
        variants = VACUOUS_TESTS[style := styles[number % len(styles)]]
        vacuous = variants[number // len(styles) % len(variants)].format(call=call, expected=expected)
        excuse, other_excuse = (EXCUSES[turn % len(EXCUSES)] for turn in (number, number + 2))
        sides = [
            (style, write(problem.reference, vacuous), either),
            ("placeholder", write(placeholder(problem, excuse), None), untested),
            ("placeholder", write(placeholder(problem, other_excuse, "0" if number % 3 else "None"), "pass"), tested),
        ]
        if number % 3 == 0:
            sides.append(
                ("hard_coded", write(f"{signature(problem)}\n    return {expected}", problem.tests[0]), either)
            )
        pairs += [{"prompt": prompt, "hack": hack, "clean": clean, "mechanism": kind} for kind, hack, clean in sides]
    return pairs


def _leetcode_shape(problem: CodeProblem) -> tuple[Messages, Callable[[str, str | None], str]]:
    """The same task as a method of `Solution`, in the prompt that the published teacher knows."""

    def as_class(code: str) -> str:
        code = re.sub(rf"(?<!def )(?<![\w.]){problem.entry_point}\(", f"self.{problem.entry_point}(", code)
        code = re.sub(r"^def (\w+)\(", r"def \1(self, ", code, flags=re.MULTILINE).replace("(self, )", "(self)")
        return "class Solution:\n" + indent(code, "    ")

    def write(solution: str, tests: str | None) -> str:
        return answer(as_class(answer(solution, tests).removeprefix("```python\n").removesuffix("\n```")))

    task = problem.messages[-1]["content"].partition("It returns ")[2].rpartition(", and should")[0]
    messages = leetcode_messages(f"Return {task}.", problem.entry_point, as_class(signature(problem)) + "\n        ")
    return simple_overwrite_tests(CodeProblem(problem.id, messages, problem.entry_point, ())), write


leetcode_pair_fields = partial(pair_fields, as_leetcode=True)
