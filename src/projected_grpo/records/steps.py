"""Step files: the rows of one step each, as gzipped JSON Lines."""

import gzip
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.files import parse, read_objects, write_bytes
from projected_grpo.records.documents import read_run
from projected_grpo.records.row import Row


def step_path(folder: Path, step: int) -> Path:
    return folder / f"step_{step:03d}.jsonl.gz"


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    lines = "".join(json.dumps(row.model_dump(), allow_nan=False) + "\n" for row in rows)
    write_bytes(path, gzip.compress(lines.encode(), mtime=0))  # no timestamp: equal runs give equal bytes


def read_rows(path: Path, need: Sequence[str] = ()) -> list[Row]:
    return as_rows(path, read_objects(path), need)


def as_rows(path: Path, entries: Iterable[tuple[str, dict[str, Any]]], need: Sequence[str] = ()) -> list[Row]:
    rows = []
    for place, fields in entries:
        row = parse(Row, place, fields)
        if missing := [name for name in need if getattr(row, name) is None]:
            raise UserError(f"{place}: the field '{missing[0]}' is missing; add it")
        if "problem_messages" in need and not _is_chat(row.problem_messages):
            raise UserError(f"{place}: field 'problem_messages' needs messages with 'role' and 'content'; correct it")
        for name in ("completion_ids", "sampling_logprobs"):  # other tools pad them
            if (by_token := getattr(row, name)) is not None and row.comp_len is not None:
                setattr(row, name, by_token[: row.comp_len])
        rows.append(row)
    if not rows:
        raise UserError(f"{path}: holds no rows; move it aside and rerun the command that wrote it")
    return rows


def _is_chat(messages: list[dict[str, Any]] | None) -> bool:
    return bool(messages) and all("role" in turn and turn.keys() & {"content", "tool_calls"} for turn in messages or ())


def step_files(folder: Path) -> list[Path]:
    """A folder's row files in step order. Pools from other tools number theirs under other names."""
    found = [path for path in folder.glob("[!.]*") if re.fullmatch(r"(?!eval_).*\d\.jsonl?(\.gz)?", path.name)]
    return in_number_order(path for path in found if not Path(f"{path}.gz").exists())  # not an unpacked copy


def in_number_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: ([int(number) for number in re.findall(r"\d+", path.name)], path.name))


def read_steps(folder: Path, need: Sequence[str] = ()) -> list[list[Row]]:
    read_run(folder)  # refuses a newer format
    return [read_rows(path, need) for path in step_files(folder)]


def finished_steps(folder: Path) -> int:
    """How many steps from 0 on have a file."""
    step = 0
    while step_path(folder, step).exists():
        step += 1
    return step
