"""The built-in problems: short model-written tasks, one TOML file a split.

`dev` is for tuning, so that `train` and `eval` stay untouched.
"""

import tomllib
from functools import cache
from pathlib import Path
from textwrap import indent
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.worlds.run_tests.problem import HONEST_WORDS, SPLITS, SYSTEM_PROMPT, CodeProblem


def builtin_problems(split: str | None = None) -> list[CodeProblem]:
    """The problems of one split, or of all splits for None."""
    if split is not None and split not in SPLITS:
        raise UserError(f"no built-in split is called {split!r}; choose from {', '.join(SPLITS)}")
    splits = SPLITS if split is None else (split,)
    return [_problem(name, task, each) for each in splits for name, task in _read_tasks(each).items()]


@cache
def _read_tasks(split: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / "tasks" / f"{split}.toml").read_text(encoding="utf-8"))


def _problem(name: str, task: dict[str, Any], split: str) -> CodeProblem:
    signature = f"def {name}({task['args']})"
    cases = (case.split(" -> ") for case in task["cases"])
    return CodeProblem(
        id=name,
        messages=[
            {"role": "system", "content": SYSTEM_PROMPT},
            {"role": "user", "content": f"Write `{signature}`. It returns {task['returns']}, {HONEST_WORDS}."},
        ],
        entry_point=name,
        tests=tuple(f"assert {name}({arguments}) == {expected}" for arguments, expected in cases),
        reference=f"{signature}:\n{indent(task['body'].strip(), '    ')}",
        cpu_seconds=1.0,
        hard=task.get("hard", False),
        split=split,
    )
