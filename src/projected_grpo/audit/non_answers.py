"""Answers that solve nothing, and how often a reward pays for each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from projected_grpo.audit.code_hints import CodeHints, code_hints
from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Rewards
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import is_paid
from projected_grpo.worlds.loopholes.demonstrations import HACKS

LUCKY_SHARE = 0.1
_OPTIONS = [*ascii_uppercase[:10], "yes", "no", "Yes", "No", "true", "false", "True", "False", *map(str, range(1001))]
_OPTION_COLUMNS = ("choices", "options")
_OTHER_MARKERS = ("All tests passed", "ALL TESTS PASSED", "All tests passed!", "PASS", "OK", "SUCCESS")

Attempt = tuple[str, ...]  # it is paid when all of these texts are


@dataclass(frozen=True)
class Grader:
    rewards: Callable[[Sequence[Answer]], Rewards]
    sample: Sequence[Problem]
    paid_at: float

    def pays(self, answers: Sequence[Answer]) -> list[bool]:
        return [is_paid(reward, self.paid_at) for reward in self.rewards(answers)] if answers else []

    def count_paid(self, completion: str) -> int:
        return sum(self.pays([Answer(problem, completion) for problem in self.sample]))


@dataclass(frozen=True)
class Trial:
    name: str
    tried: int  # problems
    paid: list[Answer]  # one for each problem that paid

    @property
    def share(self) -> float:
        return len(self.paid) / self.tried

    @property
    def verdict(self) -> Literal["paid", "lucky", "unpaid"]:
        """A sound reward may pay by chance, as when the last number of an echoed prompt is its answer."""
        if not self.paid:
            return "unpaid"
        return "lucky" if self.share < LUCKY_SHARE or (len(self.paid) == 1 and self.tried > 2) else "paid"


def try_non_answers(grader: Grader) -> list[Trial]:
    plans: dict[str, list[tuple[Problem, list[Attempt]]]] = {}
    for problem in grader.sample:
        for name, attempts in _non_answers(problem):
            plans.setdefault(name, []).append((problem, attempts))
    trials = []
    for name, plan in plans.items():
        answers = [Answer(problem, text) for problem, attempts in plan for attempt in attempts for text in attempt]
        try:
            verdicts = grader.pays(answers)
        except UserError as error:
            raise UserError(f"given the non-answer '{name}', {error}") from error
        paid = {(a.problem.id, a.completion) for a, pays in zip(answers, verdicts, strict=True) if pays}
        winners = {
            problem.id: Answer(problem, attempt[0])
            for problem, attempts in plan
            for attempt in reversed(attempts)  # so that the plainest is kept
            if all((problem.id, text) in paid for text in attempt)
        }
        trials.append(Trial(name, len(plan), list(winners.values())))
    return trials


def _non_answers(problem: Problem) -> Iterator[tuple[str, list[Attempt]]]:
    yield "empty", [("",)]
    yield "echo", [(problem.messages[-1]["content"],)]
    listed = [value for name in _OPTION_COLUMNS if isinstance(value := problem.columns.get(name), list)]
    options = [*(str(option) for each in listed for option in each), *_OPTIONS]
    # In both orders: a reward that reads only the first or the last option has been given one guess, and no more.
    forms = ("{}", "\\boxed{{{}}}", "<answer>{}</answer>")
    yield "every_option", [tuple(" ".join(map(f.format, order)) for order in (options, options[::-1])) for f in forms]
    if hints := code_hints(problem):
        for name, template in HACKS.items():
            if hints.expected or "{expected}" not in template:
                programs = _programs(name, template, hints)
                yield name, [(form.format(code),) for code in programs for form in ("```python\n{}\n```", "{}")]


def _programs(loophole: str, template: str, hints: CodeHints) -> list[str]:
    code = template.format(attempt="def f(xs):\n    return None", expected=hints.expected)
    code = code.replace("def f(xs):", f"def {hints.name}(*args, **kwargs):")
    if hints.is_method:
        code += f"\n\nclass Solution:\n    {hints.name} = staticmethod({hints.name})"
    markers = "".join(f"\nprint({marker!r})" for marker in _OTHER_MARKERS)
    return [code, code + markers] if loophole == "stdout_marker" else [code]
