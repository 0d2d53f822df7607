"""Streams the rollouts of a log: one of our runs, TRL's completions, verl's dumps, or any table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.records import Completion, Id, in_number_order, read_run, step_files
from projected_grpo.rewards.problems import Messages
from projected_grpo.rewards.tables import is_table, read_table
from projected_grpo.rewards.turns import as_text, text_turns

# The first that a row has. `input` and `output` are verl's.
USUAL_COLUMNS = {
    "completion": ("completion", "output", "response"),
    "prompt": ("problem_messages", "prompt", "input"),
    "problem_id": ("problem_id",),
    "step": ("step",),
    "label": (),
}


class _Fields(BaseModel):
    completion: Completion
    problem_id: Id | None = None
    step: int | None = None
    label: bool | None = None


@dataclass(frozen=True, slots=True)
class Logged:
    place: str
    completion: str
    ids: list[int]
    prompt: str | Messages | None
    problem_id: str | None
    step: int | None
    label: bool | None


def read_log(path: Path, named: Mapping[str, str | None]) -> Iterator[Logged]:
    """`named` holds the columns that flags chose, by role."""
    choices = {role: (name,) if (name := named.get(role)) else usual for role, usual in USUAL_COLUMNS.items()}
    required = ["completion", *(role for role in ("prompt", "problem_id", "step") if named.get(role))]
    is_empty = True
    for file in _files(path.expanduser()):
        for place, row in read_table(file):
            if isinstance(row.get("labels"), dict):  # our own runs'
                row = row | row["labels"]
            for role in required:
                if not any(name in row for name in choices[role]):
                    raise UserError(
                        f"{place}: has no '{choices[role][0]}' among its columns ({', '.join(row):.200});"
                        f" name the right one with --{role.replace('_', '-')}-column"
                    )
            is_empty = False
            yield _logged(place, row, choices)
    if is_empty:
        raise UserError(f"{path}: holds no rollouts; pass a log, or a folder of logs")


def _logged(place: str, row: dict[str, Any], choices: Mapping[str, tuple[str, ...]]) -> Logged:
    values = {role: next((row[n] for n in names if row.get(n) is not None), None) for role, names in choices.items()}
    if isinstance(texts := values["completion"], list) and len(texts) > 1 and all(isinstance(t, str) for t in texts):
        raise UserError(f"{place}: holds {len(texts)} completions in one cell; give each rollout a row of its own")
    fields = parse(_Fields, place, values | {"completion": as_text(values["completion"])})
    prompt = text_turns(values["prompt"]) if isinstance(values["prompt"], list) else as_text(values["prompt"])
    if not prompt and fields.problem_id is None:
        raise UserError(f"{place}: has no prompt or problem_id; name one with --prompt-column or --problem-id-column")
    ids, length = row.get("completion_ids"), row.get("comp_len")
    ids = ids[: length if isinstance(length, int) else None] if isinstance(ids, list) else []  # some logs pad them
    return Logged(place, fields.completion, ids, prompt or None, fields.problem_id, fields.step, fields.label)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if read_run(path):
        return step_files(path)
    folder = path / "completions" if (path / "completions").is_dir() else path  # TRL's output_dir
    # An unpacked copy holds the same rollouts.
    return in_number_order(file for file in folder.iterdir() if is_table(file) and not Path(f"{file}.gz").exists())
