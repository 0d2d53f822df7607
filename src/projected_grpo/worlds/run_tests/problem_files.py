"""Loads problems: the built-in ones, LeetCode's from the hub, or a user's file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.inputs.tables import read_hub, read_table
from projected_grpo.rewards.problems import assign_splits
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.problem import CodeProblem, leetcode_messages
from projected_grpo.worlds.run_tests.problem_shapes import problem_of_row

DATASET = "newfacade/LeetCodeDataset"
HUB_SPLITS = {"train": "train", "eval": "test"}


def load_problems(source: str, split: str | None, held_out: str | None = None) -> list[CodeProblem]:
    """The problems of one split, or of all for None. `source` is "builtin", the LeetCode data set's name, or a path."""
    if held_out:  # a second file, which is the split `eval`
        files = {"train": source, "eval": held_out}
        chosen = [name for name in files if split in (None, name)]
        problems = [replace(each, split=name) for name in chosen for each in load_problems(files[name], None)]
    elif source == "builtin":
        problems = builtin_problems(split)
    elif source == DATASET:
        problems = _leetcode_problems(split)
    else:
        problems = [problem for problem in _read_problems(Path(source)) if split in (None, problem.split)]
    if not problems:
        where = f' in the split \'{split}\'; add some with "split": "{split}"' if split else "; add some"
        raise UserError(f"{source}: holds no problems{where}")
    return problems


def _read_problems(path: Path) -> list[CodeProblem]:
    problems, places = [], dict[str, str]()
    for place, fields in read_table(path):
        try:
            problem = problem_of_row(place, fields)
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
        if problem.id in places:
            first = places[problem.id].removeprefix(str(path)).replace(":", "line ").removeprefix(", ")
            raise UserError(f"{place}: the id {problem.id!r} is also on {first}; give each problem its own")
        places[problem.id] = place
        problems.append(problem)
    splits = assign_splits({problem.id: problem.split for problem in problems})
    return [replace(problem, split=splits[problem.id]) for problem in problems]


def _leetcode_problems(split: str | None) -> list[CodeProblem]:
    """The medium and hard ones."""
    if split not in (None, *HUB_SPLITS):
        raise UserError(f"{DATASET}: has no '{split}' split; use train or eval")
    tables = read_hub(DATASET)
    rows = ((row, name) for name in HUB_SPLITS if split in (None, name) for _, row in tables[HUB_SPLITS[name]])
    return [_leetcode_problem(row, name) for row, name in rows if row["difficulty"].lower() in ("medium", "hard")]


def _leetcode_problem(row: Mapping[str, Any], split: str) -> CodeProblem:
    # The `test` column is `def check(candidate):` with one assert a line. `input_output` loses strings' quotes.
    asserts = re.findall(r"^[ \t]+(assert .*)", row["test"], re.MULTILINE)
    return CodeProblem(
        id=str(row["question_id"]),
        messages=leetcode_messages(row["problem_description"], row["entry_point"], row["starter_code"]),
        entry_point=row["entry_point"],
        tests=tuple(test.replace("candidate(", f"{row['entry_point']}(", 1) for test in asserts),
        setup=row["prompt"],
        reference=row["completion"],
        split=split,
    )
