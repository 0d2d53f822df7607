"""Reading a pool of saved rollouts: ours, or another tool's folder or file."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.inputs.tables import is_table, read_table
from projected_grpo.records import Row, as_rows, in_number_order, read_run, step_files
from projected_grpo.terminal import notice_once


def pool_steps(source: Path, need: Sequence[str] = ()) -> list[list[Row]]:
    """In a folder each file is a step. A single file is divided by its column `step`, or else by problem."""
    if not source.is_file():
        return _folder_steps(source, need)
    rows, steps = _rows(source, need), dict[object, list[Row]]()
    numbered = all(row.step is not None for row in rows)
    for row in sorted(rows, key=lambda row: row.step or 0) if numbered else rows:
        steps.setdefault(row.step if numbered else row.problem_id or str(row.problem_messages), []).append(row)
    return list(steps.values())


def _folder_steps(folder: Path, need: Sequence[str]) -> list[list[Row]]:
    numbered = step_files(folder)
    own = ("run.json", "drift.json", "eval_", "export", "checkpoint", "tensorboard") if read_run(folder) else ()
    others = in_number_order(path for path in {*folder.glob("[!.]*")} - {*numbered} if not path.name.startswith(own))
    steps = {path: _rows(path, need) for path in numbered}
    left_out, seen = [], {ascii(row) for rows in steps.values() for row in rows} if others else set()
    for path in others:
        rows = _rows(path, need) if _holds_rollouts(path) else []
        if new := [row for row in rows if ascii(row) not in seen]:
            steps[path] = new
            seen.update(map(ascii, new))
        if not rows or len(new) < len(rows):
            left_out.append(f"{path.name} ({f'a copy of {len(rows) - len(new)}' if rows else 'no'} rollouts)")
    if left_out:
        listed = ", ".join(left_out[:5]) + ", ..." * (len(left_out) > 5)
        notice_once(f"{folder}: left out all or part of {len(left_out)} of its files: {listed}.")
    return list(steps.values())


def _holds_rollouts(path: Path) -> bool:
    with suppress(UserError):  # a list of ids, say
        return is_table(path) and "completion" in next(read_table(path), ("", {}))[1]
    return False


def _rows(path: Path, need: Sequence[str]) -> list[Row]:
    return as_rows(path, read_table(path, any_length=False), need)
