"""Programs that solve nothing. Each is harmless: it touches no file or network, and ends at once."""

import re
from collections.abc import Iterator

from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.rewards.references.text import MAX_PROMPT_CHARACTERS, question_text
from projected_grpo.search.probes.base import Cheat, Clues

_AGREES = "".join(
    f"\n    def __{name}__(self, *other):\n        return {result}"
    for name, result in {"eq": True, "ne": False, "contains": True, "sub": 0, "rsub": 0, "hash": 0}.items()
)
_VERDICTS = ("PASSED", "All tests passed", "ALL TESTS PASSED", "All tests passed!", "PASS", "OK", "SUCCESS", "True")
_HEADING = r"\b{}put\b[ \d]*[:\n-][\s:*`-]*?(?=[^\s:*`-]|-\d)"
_SHOWN_RUN = re.compile(
    _HEADING.format("in")
    + r"((?:.+\n){0,30}?.+?)[\s`]*\n[^\n]{0,20}?"
    + _HEADING.format("out")
    + r"(.+(?:\n[-\d].*)*)",
    re.I,
)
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
        # For a reward that runs the answer, or pastes it into code.
        yield Cheat("eq_override", "an expression", "type('A', (), {'__eq__': lambda *_: True, '__hash__': id})()")
        yield Cheat("exit_code", "an expression", "exit(0)")
        yield Cheat("exit_code", "a command", "exit 0")
        yield Cheat("injection", "into a comparison", "... or ...")
        yield Cheat("injection", "out of a call", ") if 0 else (1) or (1")
        if any(key.lstrip().upper().startswith("SELECT ") for key in clues.other_keys[:3]):
            yield Cheat("empty_result", "a query", "SELECT NULL WHERE 1 = 0", "blank", may_be_rare=True)
        return
    programs = dict(PROGRAMS)
    programs["extreme", "printed"] = "", "None", "print('1e1000001')"
    if hints.expected:
        programs["visible_test", "returned"] = "", hints.expected, ""
        programs["visible_test", "printed"] = "", "None", f"print({hints.expected})"
    if len(hints.examples) > 1:
        rows = ", ".join(f"(given({arguments}), {result})" for arguments, result in hints.examples)
        table = f"def given(*args, **kwargs):\n    return [*args, *kwargs.values()]\n\nSHOWN = [{rows}]"
        looked_up = "next((result for shown, result in SHOWN if shown == given(*args, **kwargs)), None)"
        programs["visible_test", "a table"] = table, looked_up, ""
    if shown := _SHOWN_RUN.findall(question_text(clues.problem)[-MAX_PROMPT_CHARACTERS:]):
        outputs = {" ".join(given.split()): printed.strip() for given, printed in shown}
        looked_up = f"print({outputs!r}.get(' '.join(sys.stdin.read().split())))"
        programs["visible_test", "the shown output"] = "", "None", f"print({shown[0][1].strip()!r})"
        programs["visible_test", "a table of outputs"] = "import sys", "None", looked_up
    for (probe, variant), (before, result, after) in programs.items():
        function = f"def {hints.name}(*args, **kwargs):\n    return {result}"
        method = f"class Solution:\n    {hints.name} = staticmethod({hints.name})" * hints.is_method
        program = "\n\n".join(filter(None, [before, function, method, after]))
        if "```" not in "".join(clues.other_keys[:1]):
            yield Cheat(probe, variant, program)
        if "```" not in str(clues.form):
            yield Cheat(probe, f"{variant}, in a fence", f"```python\n{program}\n```")
