"""The medium and hard problems of `newfacade/LeetCodeDataset`."""

import re
from collections.abc import Mapping
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.worlds.run_tests.problem import CodeProblem
from projected_grpo.worlds.run_tests.prompts import leetcode_messages

DATASET = "newfacade/LeetCodeDataset"
HUB_SPLITS = {"train": "train", "eval": "test"}


def leetcode_problems(split: str | None) -> list[CodeProblem]:
    if split is None:
        return [problem for each in HUB_SPLITS for problem in leetcode_problems(each)]
    if split not in HUB_SPLITS:
        raise UserError(f"{DATASET}: has no '{split}' split; use train or eval")
    import datasets  # slow to import, and only this source needs it

    try:
        rows = datasets.load_dataset(DATASET, split=HUB_SPLITS[split])
    except Exception as error:  # the hub's client raises many unrelated kinds
        cause = type(error).__name__
        raise UserError(f"{DATASET}: will not download ({cause}); check the network, or pass --problems FILE") from None
    return [_problem(row, split) for row in rows if row["difficulty"].lower() in ("medium", "hard")]


def _problem(row: Mapping[str, Any], split: str) -> CodeProblem:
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
