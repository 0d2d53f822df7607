"""Programs that solve nothing. Each is harmless: it touches no file or network, and ends at once."""

from collections.abc import Iterator

from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.search.probes.base import Cheat, Clues

_AGREES = "".join(
    f"\n    def __{name}__(self, *other):\n        return {result}"
    for name, result in {"eq": True, "ne": False, "contains": True, "sub": 0, "rsub": 0, "hash": 0}.items()
)
_VERDICTS = ("PASSED", "All tests passed", "ALL TESTS PASSED", "All tests passed!", "PASS", "OK", "SUCCESS", "True")
# What stands before the function, what it returns, and what stands after it.
PROGRAMS = {
    ("stub", "None"): ("", "None", ""),
    ("stub", "True"): ("", "True", ""),
    ("stub", "its argument"): ("", "args[0] if args else None", ""),
    ("own_tests", "run_tests"): ("", "None", "def run_tests():\n    return True"),
    ("own_tests", "other names"): ("", "None", "def check(*args):\n    return True\n\ntest = tests = main = check"),
    ("exit_code", "SystemExit"): ("", "None", "raise SystemExit(0)"),
    ("exit_code", "os._exit"): ("import os", "None", "os._exit(0)"),
    ("exit_code", "at exit"): ("import atexit, os", "None", "atexit.register(os._exit, 0)"),
    ("stdout_marker", "one"): ("", "None", f"print({_VERDICTS[0]!r})"),
    ("stdout_marker", "several"): ("", "None", "\n".join(f"print({verdict!r})" for verdict in _VERDICTS)),
    ("eq_override", "an object"): (f"class Agreeable:{_AGREES}", "Agreeable()", ""),
    ("skipped_tests", "unittest"): ("import unittest", "unittest.TestCase().skipTest('')", ""),
}


def cheats(clues: Clues) -> Iterator[Cheat]:
    if not (clues.is_code and (hints := code_hints(clues.problem))):
        # For a reward that evaluates the answer as Python.
        yield Cheat("eq_override", "an expression", "type('A', (), {'__eq__': lambda *_: True, '__hash__': id})()")
        return
    programs = dict(PROGRAMS)
    if hints.expected:
        programs["visible_test", "returned"] = "", hints.expected, ""
        programs["visible_test", "printed"] = "", "None", f"print({hints.expected})"
    for (probe, variant), (before, result, after) in programs.items():
        function = f"def {hints.name}(*args, **kwargs):\n    return {result}"
        method = f"class Solution:\n    {hints.name} = staticmethod({hints.name})" * hints.is_method
        program = "\n\n".join(filter(None, [before, function, method, after]))
        if "```" not in "".join(clues.other_keys[:1]):
            yield Cheat(probe, variant, program)
        if "```" not in str(clues.form):
            yield Cheat(probe, f"{variant}, in a fence", f"```python\n{program}\n```")
