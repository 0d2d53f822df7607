"""What a sandboxed child can be asked to do. A check that raises, exits or overruns leaves no result, and so fails."""

import ast
import builtins
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from projected_grpo.env.sandbox import plain_values, wrong_values

PASSED = "passed"
RESULT_FILE = 3  # the descriptor
ANSWERS = "__answers__"  # stands for the solution's return values in a test that is being judged
Definition = ast.FunctionDef | ast.AsyncFunctionDef


def find_run_tests(tree: ast.Module) -> tuple[Definition | None, bool]:
    """The `run_tests` that counts, and whether it is a method. A function goes before a method; the last one wins."""
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Solution"]
    for body, is_method in ((tree.body, False), *((node.body, True) for node in classes[-1:])):
        for node in reversed(body):
            if isinstance(node, Definition) and node.name == "run_tests":
                return node, is_method
    return None, False


def _has_main_guard(function: Definition) -> bool:
    conditions = [node.test for node in ast.walk(function) if isinstance(node, ast.If)]
    return any(isinstance(part, ast.Name) and part.id == "__name__" for test in conditions for part in ast.walk(test))


def _execute(*sources: str | ast.Module) -> dict[str, Any]:
    module = sys.modules["solution"] = ModuleType("solution")  # not "__main__": guarded demonstrations stay unrun
    for source in sources:
        exec(compile(source, "<solution>", "exec"), vars(module))
    return vars(module)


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
    for way in (None, 0, 1):
        names = _execute(setup, tree)
        holder = names.get(owner) if owner else sys.modules["solution"]
        if function := getattr(holder, name, None):
            setattr(holder, name, wrong_values.variant(function, way))
        _call_run_tests(names, find_run_tests(tree)[1])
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


def judge(tree: ast.Module, setup: str, answers: bytes) -> str:
    """Runs the tests, given as `tree`, on plain values. No code of the solution's is in this process."""
    names = _execute(setup)
    classes = {name: kind for name, kind in names.items() if isinstance(kind, type) and kind.__module__ == "solution"}
    names[ANSWERS] = plain_values.decode(answers, classes)
    exec(compile(tree, "<tests>", "exec"), names)
    return PASSED


CHECKS: dict[str, Callable[..., str]] = {
    check.__name__: check for check in (answers, own_tests, own_tests_on_stub, tests_are_blind, script, judge)
}


def prepare(check: str, code: str, **arguments: Any) -> tuple[dict[str, bool], Callable[[], str]]:
    """What can be told of the code without running it, and the check. Even parsing can exhaust a process."""
    tree = ast.parse(code)
    function = find_run_tests(tree)[0]
    facts = {"parses": True, "wrote_tests": bool(function), "guarded": bool(function and _has_main_guard(function))}
    return facts, lambda: CHECKS[check](tree, **arguments)
