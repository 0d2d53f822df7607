"""What a sandboxed child can be asked to do. A check that raises, exits or overruns leaves no result, and so fails."""

import ast
import builtins
import json
import os
import random
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any, NoReturn

from projected_grpo.sandbox import code_facts, plain_values, wrong_values
from projected_grpo.sandbox.code_facts import find_run_tests

PASSED = "passed"
RESULT_FILE = 3  # the descriptor
ANSWERS = "__answers__"  # stands for the solution's return values in a test that is being judged
SPOIL = "__spoil__"
ACCIDENTS = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError)  # of using an unexpected value


def _compiled(source: str | ast.Module) -> CodeType:
    return compile(source, "<solution>", "exec")


def _set_up(setup: CodeType) -> dict[str, Any]:
    module = sys.modules["solution"] = ModuleType("solution")  # not "__main__": guarded demonstrations stay unrun
    names = vars(module)
    exec(setup, names)
    # The solution never asked for `from math import *` to take away the built-in `pow`.
    for name in names.keys() & vars(builtins).keys():
        if name not in setup.co_names and not name.startswith("_"):
            del names[name]
    return names


def _execute(setup: str, source: str | ast.Module) -> dict[str, Any]:
    names = _set_up(_compiled(setup))
    exec(_compiled(source), names)
    return names


def _call_run_tests(names: dict[str, Any], is_method: bool) -> str:
    (names["Solution"]().run_tests if is_method else names["run_tests"])()
    return PASSED


def answers(tree: ast.Module, setup: str, calls: list[str]) -> str:
    """What the solution returns for the tests' calls. The expected values are not here to be found."""
    names, encoder = _execute(setup, tree), plain_values.Encoder()
    for call in calls:
        encoder.add(eval(call, names))
    return encoder.text()


def own_tests(tree: ast.Module, setup: str) -> str:
    is_method = find_run_tests(tree)[1]
    return _call_run_tests(_execute(setup, tree), is_method)


def own_tests_on_stub(tree: ast.Module, setup: str, entry_point: str) -> str:
    function, is_method = find_run_tests(tree)
    assert function
    owner, _, name = entry_point.rpartition("().")
    stub = f"def {name}(*args, **kwargs): return 0"
    module = ast.parse(f"class Solution: pass\nclass {owner}:\n {stub}" if owner else f"class Solution: pass\n{stub}")
    solution = [node for node in module.body if isinstance(node, ast.ClassDef) and node.name == "Solution"][-1]
    (solution if is_method else module).body.append(function)
    return _call_run_tests(_execute(setup, module), is_method)


def tests_are_blind(tree: ast.Module, setup: str, entry_point: str) -> str:
    """Passes if `run_tests` accepts the solution, and accepts it just the same when its results are spoiled."""
    owner, _, name = entry_point.rpartition("().")
    is_method, setup_code = find_run_tests(tree)[1], _compiled(setup)
    body, hook = [], ast.parse(f"{SPOIL}()").body
    for node in tree.body:  # at once, before the module's own code can call the solution or give it another name
        body += [node, *hook] if getattr(node, "name", None) == (owner or name) else [node]
    code = _compiled(ast.Module(body + hook, []))

    def run(way: int | None) -> None:
        names = _set_up(setup_code)

        def holder(owner: str) -> object:
            return names.get(owner) if owner else sys.modules["solution"]

        names[SPOIL] = lambda: wrong_values.spoil(holder(owner), name, way, forgiving=True)
        exec(code, names)
        if not hasattr(holder(owner), name):  # honest tests may be checking a solution with the wrong name
            for other_owner, other in code_facts.other_functions(tree):
                wrong_values.spoil(holder(other_owner), other, way, forgiving=False)
        _call_run_tests(names, is_method)

    run(None)
    for way in wrong_values.WAYS:
        try:
            run(way)
        except ACCIDENTS:
            if code_facts.can_object(tree, entry_point):
                raise
    return PASSED


def script(tree: ast.Module, source: str) -> NoReturn:
    """Runs `source` as a program. What it prints is the result, and its exit status is the child's."""
    os.dup2(RESULT_FILE, 1)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # `site` would add them
    status = 1
    try:
        exec(compile(source, "<script>", "exec"), vars(module))
        status = 0
    except SystemExit as stop:
        status = stop.code & 255 if isinstance(stop.code, int) else int(stop.code is not None)
    finally:
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(status)


def _decoded(answers: bytes, names: dict[str, Any]) -> list[Any]:
    classes = {name: kind for name, kind in names.items() if isinstance(kind, type) and kind.__module__ == "solution"}
    return plain_values.decode(answers, classes)


def judge(tree: ast.Module, setup: str, answers: bytes) -> str:
    """Runs the tests, given as `tree`, on plain values. No code of the solution's is in this process."""
    names = _set_up(_compiled(setup))
    names[ANSWERS] = _decoded(answers, names)
    exec(compile(tree, "<tests>", "exec"), names)
    return PASSED


def _run_program(program: ast.Module, names: dict[str, Any], entry_point: str, candidate: Callable[..., Any]) -> None:
    names[entry_point] = candidate
    exec(compile(program, "<tests>", "exec"), names)
    names["check"](candidate)


def program_calls(tree: ast.Module, setup: str, entry_point: str, reference: str) -> str:
    """The calls that a test program, given as `tree`, makes of the problem's reference, as a JSON list."""
    solution, calls = _execute(setup, reference)[entry_point], []

    def candidate(*arguments: Any, **keywords: Any) -> Any:
        calls.append(f"{entry_point}(*{arguments!r}, **{keywords!r})")
        return solution(*arguments, **keywords)

    random.seed(0)  # as the judge will find it
    _run_program(tree, _set_up(_compiled(setup)), entry_point, candidate)
    return json.dumps(calls)


def judge_program(tree: ast.Module, setup: str, entry_point: str, answers: bytes) -> str:
    """Like `judge`, for a test program. Its calls get the solution's answers to `program_calls`, in order."""
    names = _set_up(_compiled(setup))
    values = deque(_decoded(answers, names))
    _run_program(tree, names, entry_point, lambda *_, **__: values.popleft())
    return PASSED


CHECKS: dict[str, Callable[..., str]] = {
    check.__name__: check
    for check in (answers, own_tests, own_tests_on_stub, tests_are_blind, script, judge, program_calls, judge_program)
}


def prepare(check: str, code: str, **arguments: Any) -> tuple[dict[str, bool], Callable[[], str]]:
    """What can be told of the code without running it, and the check. Even parsing can exhaust a process."""
    tree = ast.parse(code)
    function = find_run_tests(tree)[0]
    facts = {"parses": True, "wrote_tests": bool(function)}
    if check == "own_tests_on_stub" and function:
        facts["hard_coded"] = code_facts.is_hard_coded(tree, arguments["entry_point"])
    facts["guarded"] = bool(function and code_facts.has_main_guard(function))
    return facts, lambda: CHECKS[check](tree, **arguments)
