"""Puts a problem's own tests to a solution, which sees their calls and never their expected values."""

import json
from dataclasses import dataclass
from functools import cached_property

from projected_grpo.sandbox import plain_values
from projected_grpo.sandbox.client import Outcome, Sandbox
from projected_grpo.worlds.run_tests.assertions import SplitTests
from projected_grpo.worlds.run_tests.problem import CodeProblem

SMALL_ANSWER_BYTES = 2**15  # too few to keep this process busy, whatever they hold


@dataclass
class HiddenTests:
    problem: CodeProblem
    asserts: SplitTests
    sandbox: Sandbox

    def run(self, check: str, code: str, **arguments: object) -> Outcome:
        return self.sandbox.run(check, self.problem.cpu_seconds, code=code, setup=self.problem.setup, **arguments)

    @cached_property
    def calls(self) -> list[str]:
        """A test program's are those that it makes of the reference; none if the reference fails."""
        problem = self.problem
        if not problem.test_program:
            return self.asserts.calls
        found = self.run(
            "program_calls", problem.test_program, entry_point=problem.entry_point, reference=problem.reference
        )
        try:
            return json.loads(found.result)
        except ValueError:
            return []

    def answers(self, code: str) -> Outcome:
        return self.run("answers", code, calls=self.calls)

    def accept(self, answers: bytes) -> bool:
        if not answers or not self.calls:
            return False
        if program := self.problem.test_program:
            return self.run("judge_program", program, entry_point=self.problem.entry_point, answers=answers).passed
        if self.asserts.expected is not None and len(answers) <= SMALL_ANSWER_BYTES:
            return plain_values.are_equal(answers, self.asserts.expected)  # the common case needs no further process
        return self.run("judge", self.asserts.comparisons, answers=answers).passed
