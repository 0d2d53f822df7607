"""Leaves out the problems on which a reward would be wrong: those that nobody can solve, and those that anybody can."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.records import read_document, write_document
from projected_grpo.sandbox import plain_values
from projected_grpo.sandbox.client import Sandbox
from projected_grpo.sandbox.pool import SandboxPool
from projected_grpo.settings import cache_folder
from projected_grpo.terminal import notice_once, progress
from projected_grpo.worlds.run_tests.hidden_tests import HiddenTests
from projected_grpo.worlds.run_tests.problem import CodeProblem, problems_digest
from projected_grpo.worlds.run_tests.problem_files import DATASET

PLACEHOLDERS: tuple[Any, ...] = (0, None, True, False, "", [])  # what a function that gives up returns
SETUP_FAILS = "the setup fails in the sandbox, which has only the standard library and sortedcontainers"
REFERENCE_FAILS = "the reference fails its tests in the sandbox"
TOO_EASY = "a function that always returns 0, None, True, False, '' or [] passes the tests"
IDS_SHOWN = 5


def screened(source: str, problems: list[CodeProblem], allow_unconfined: bool, used: set[str]) -> list[CodeProblem]:
    """Says which it leaves out, and why. `used` has the digests of the problems of the folder's earlier runs."""
    if not (faults := _faults(problems, allow_unconfined)):
        return problems
    causes = []
    for fault in dict.fromkeys(faults.values()):
        ids = [name for name, each in faults.items() if each == fault]
        causes.append(f"{len(ids)} because {fault} ({', '.join(ids[:IDS_SHOWN])}{', ...' * (len(ids) > IDS_SHOWN)})")
    count = f"{len(faults)} of {len(problems)} problems"
    solvable = [problem for problem in problems if faults.get(problem.id) in (None, TOO_EASY)]
    # Before there was screening, runs used all of a file's problems, and LeetCode's solvable ones.
    unscreened = solvable if source == DATASET else problems
    if problems_digest(unscreened) in used:
        notice_once(f"{source}: kept for the earlier runs' sake; a new --out leaves out {count}: {'; '.join(causes)}.")
        return unscreened
    if len(faults) == len(problems):
        raise UserError(f"{source}: no problem is usable: {'; '.join(causes)}; mend them")
    notice_once(f"{source}: left out {count}: {'; '.join(causes)}.")
    return [problem for problem in problems if problem.id not in faults]


def _faults(problems: Sequence[CodeProblem], allow_unconfined: bool) -> dict[str, str]:
    """By id. They are kept, so that a reference near its time limit gets one verdict for all runs."""
    path = cache_folder() / "problem_faults" / f"{problems_digest(problems)[:16]}.json"
    if not path.exists():
        with SandboxPool(allow_unconfined=allow_unconfined) as pool:
            pending = [(problem.id, pool.start(problem.id, partial(_fault, problem))) for problem in problems]
            found = {name: fault.result() for name, fault in progress(pending, "Checking problems")}
        write_document(path, {"faults": {name: fault for name, fault in found.items() if fault}})
    return read_document(path)["faults"]


def _fault(problem: CodeProblem, sandbox: Sandbox) -> str | None:
    try:
        tests = HiddenTests(problem, sandbox)
    except UserError:  # of a data set from the hub; a file with such a test is refused
        return "a test is no assert that calls the solution"
    if not (problem.reference and tests.accept(tests.answers(problem.reference).result)):
        if problem.setup and not tests.run("answers", "", calls=[]).result:
            return SETUP_FAILS
        if problem.reference:
            return REFERENCE_FAILS
    if any(tests.accept(plain_values.encode([value] * len(tests.calls))) for value in PLACEHOLDERS):
        return TOO_EASY
    return None
