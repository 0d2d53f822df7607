"""The `grade` command: labels for stored rollouts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.inputs.tables import read_table
from projected_grpo.records import Completion, Id, read_run, step_files
from projected_grpo.worlds.run_tests.grader import Grader
from projected_grpo.worlds.run_tests.problem import CodeProblem, Messages, problem_from_messages
from projected_grpo.worlds.run_tests.problem_files import load_problems


class Rollout(BaseModel):
    """The part of a row that grading reads. Other fields may hold anything."""

    problem_id: Id
    completion: Completion


class Prompt(BaseModel):
    problem_messages: Messages | None = None


def grade_rollouts(rollouts: Path, problems: str | None, allow_unconfined: bool) -> Iterator[dict[str, Any]]:
    """One dict for each row of a file or folder, in order. All rows are checked before any is graded."""
    known = {each.id: each for each in load_problems(problems, None)} if problems else {}
    read_run(rollouts)  # refuses a folder of a newer format
    files, work = step_files(rollouts) if rollouts.is_dir() else [rollouts], []
    for place, fields in (row for file in files for row in read_table(file, any_length=False)):
        row = parse(Rollout, place, fields)
        if known and row.problem_id not in known:
            raise UserError(f"{place}: problem {row.problem_id!r} is not in {problems}; pass the right --problems")
        work.append((known[row.problem_id] if known else _from_prompt(place, row.problem_id, fields), row.completion))
    if not work:
        raise UserError(f"{rollouts}: holds no rollouts; pass a JSONL file of them, or a folder of step files")

    with Grader(allow_unconfined=allow_unconfined) as grader:
        pending = [(problem.id, grader.submit(problem, completion)) for problem, completion in work]
        for problem_id, future in pending:
            labels = future.result()
            yield {"problem_id": problem_id, **labels.by_name(), "reward": labels.reward()}


def _from_prompt(place: str, problem_id: str, fields: dict[str, Any]) -> CodeProblem:
    if (messages := parse(Prompt, place, fields).problem_messages) is None:
        raise UserError(f"{place}: the field 'problem_messages' is missing; add it, or pass --problems")
    try:
        return problem_from_messages(problem_id, messages)
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
