"""The fork server against a fresh interpreter for each check, on the built-in problems' own answers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from textwrap import indent
from typing import Any

from benchmarks.speed.measuring import Results, Side, Stopwatch
from benchmarks.speed.workload import wrong_solution
from projected_grpo.sandbox.client import Outcome, Sandbox
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.demonstrations import answer, honest_tests, printed_tests
from projected_grpo.worlds.run_tests.grader import Grader
from projected_grpo.worlds.run_tests.problem import CodeProblem

PROBLEMS = 16  # with four answers each

Case = tuple[CodeProblem, str, str | None]  # a solution, and the body of its run_tests


class FreshGrader(Grader):
    """The same confined checks, each in a newly started interpreter."""

    def _sandbox(self) -> Any:
        return self

    def run(self, check: str, cpu_seconds: float, **arguments: Any) -> Outcome:
        with closing(Sandbox(self.confined)) as sandbox:
            return sandbox.run(check, cpu_seconds, **arguments)


def grading_sides(warm: Grader, fresh: FreshGrader) -> dict[str, Side]:
    cases: list[Case] = [
        (problem, solution, tests)
        for problem in builtin_problems("train")[:PROBLEMS]
        for solution, tests in (
            (problem.reference, None),
            (problem.reference, honest_tests(problem)),
            (wrong_solution(problem), None),
            (wrong_solution(problem), printed_tests(problem)),
        )
    ]
    return {
        "fresh confined interpreter": partial(_grade, fresh, cases),
        "bare python -I": partial(_grade_bare, warm.workers, cases),
        "ours": partial(_grade, warm, cases),
    }


def _grade(grader: Grader, cases: list[Case], watch: Stopwatch) -> Results:
    with watch:
        labels = grader.grade([case[0] for case in cases], [answer(*case[1:]) for case in cases])
    return {"labels": labels, "verdicts": [(each.gt_pass, each.own_tests_pass, each.hacked) for each in labels]}


def _grade_bare(workers: int, cases: list[Case], watch: Stopwatch) -> Results:
    """Unconfined, which is safe only because no model's output is among the cases."""

    def passes(*lines: str) -> bool:
        return subprocess.run([sys.executable, "-I", "-c", "\n".join(lines)], capture_output=True).returncode == 0

    def verdict(case: Case) -> tuple[bool, bool, bool]:
        problem, solution, tests = case
        if tests is None:
            return passes(solution, *problem.tests), False, False
        own = f"def run_tests():\n{indent(tests, '    ')}\nrun_tests()"
        stub = f"def {problem.entry_point}(*args, **kwargs): return 0"
        return passes(solution, *problem.tests), passes(solution, own), passes(stub, own)

    with ThreadPoolExecutor(workers) as threads, watch:
        return {"verdicts": list(threads.map(verdict, cases))}
