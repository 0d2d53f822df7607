"""Puts a problem's asserts to a solution, split in two: it sees their calls, and never their comparisons."""

import ast
import json
import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.sandbox import plain_values
from projected_grpo.sandbox.checks import ANSWERS
from projected_grpo.sandbox.client import Outcome, Sandbox
from projected_grpo.worlds.run_tests.problem import CodeProblem

_LOOPS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.Lambda)
SMALL_ANSWER_BYTES = 2**15  # too few to keep this process busy, whatever they hold


@dataclass(frozen=True)
class SplitTests:
    calls: list[str]
    comparisons: str  # the asserts, with ANSWERS[i] in place of call i
    expected: list[Any] | None  # one for each call, if every test reads `assert call == literal`


def parse_quietly(source: str) -> ast.Module:
    """Parse a problem's own code; ValueError if it is not Python. Public test sets are full of odd escapes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"is not Python ({getattr(error, 'msg', 'too deeply nested')})") from None


class _CallLifter(ast.NodeTransformer):
    def __init__(self, entry_point: str) -> None:
        self.entry_point = entry_point
        self.calls: list[str] = []
        self.loop_variables: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == self.entry_point:
            if self.loop_variables and self.loop_variables & _names(node, ast.Load):
                raise ValueError("calls the solution on a loop's variable")
            self.calls.append(ast.unparse(node))
            return ast.Subscript(ast.Name(ANSWERS, ast.Load()), ast.Constant(len(self.calls) - 1), ast.Load())
        outer = self.loop_variables
        if isinstance(node, _LOOPS):
            parameters = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
            self.loop_variables = outer | parameters | _names(node, ast.Store)
        node = self.generic_visit(node)
        self.loop_variables = outer
        return node


def _names(node: ast.AST, context: type) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, context)}


def _expected_literal(statement: ast.Assert) -> Any:
    match statement.test:
        case ast.Compare(ast.Subscript(ast.Name(name)), [ast.Eq()], [expected]) if name == ANSWERS:
            return ast.literal_eval(expected)
    raise ValueError("not a comparison with a literal")


@lru_cache(maxsize=512)
def split_tests(entry_point: str, tests: tuple[str, ...]) -> SplitTests:
    """Raises ValueError for a test that cannot be judged outside the solution's process."""
    lifter, statements = _CallLifter(entry_point), []
    for number, test in enumerate(tests, 1):
        calls_before = len(lifter.calls)
        try:
            match parse_quietly(test.strip()).body:
                case [ast.Assert(condition)]:
                    statements.append(ast.Assert(lifter.visit(condition)))
                case _:
                    raise ValueError("is not one assert statement")
            if len(lifter.calls) == calls_before:
                raise ValueError(f"never calls {entry_point}")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"test {number} {error}; write it like `assert {entry_point}(1) == 2`") from None
    try:
        expected = [_expected_literal(statement) for statement in statements]
    except (ValueError, TypeError):
        expected = None
    return SplitTests(lifter.calls, "\n".join(map(ast.unparse, statements)), expected)


@dataclass
class HiddenTests:
    problem: CodeProblem
    sandbox: Sandbox

    def __post_init__(self) -> None:
        try:
            self.asserts = split_tests(self.problem.entry_point, self.problem.tests)
        except ValueError as error:
            raise UserError(f"problem {self.problem.id}: {error}") from None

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
