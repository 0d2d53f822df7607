"""A user's own problems, from a file, the hub or Python. Each needs only a prompt."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.inputs.columns import ABSENT, cell
from projected_grpo.inputs.tables import Rows, is_hub_id, read_hub, read_table
from projected_grpo.inputs.turns import NEMO_GYM_REQUEST, request_prompt, transcript, whole_turns
from projected_grpo.records import Id
from projected_grpo.registry import find, is_reference, users_code
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.problems import Answer, Messages, Problem, as_messages, assign_splits
from projected_grpo.rewards.settings import EnvironmentSettings
from projected_grpo.rewards.stacks.verifiers_task import rows_of
from projected_grpo.terminal import notice_once

_SPLITS = {"train": "train", "eval": "eval", "test": "eval", "dev": "dev"}
_VALIDATION = ("validation", "valid", "val")  # dev beside a test split, and else the held-out one


class _Entry(BaseModel):
    id: Id | None = None
    split: str | None = None


class ProblemTable(Environment):
    defaults: ClassVar[dict[str, Any]] = Environment.defaults | {"problems": "builtin"}  # never a preset's data set

    def problems(self, split: str | None) -> list[Problem]:
        source, (problems, named) = self.settings.problems, self._table
        splits = assign_splits(named, {problem.id: transcript(problem.messages) for problem in problems})
        chosen = [problem for problem in problems if split in (None, splits[problem.id])]
        if not chosen:
            where = f' in the split {split!r}; add some with "split": "{split}"' if problems else "; add some"
            raise UserError(f"{source}: holds no problems{where}")
        unnamed = [splits[key] for key in named if named[key] is None]
        if split and (held_out := unnamed.count("eval")):
            notice_once(
                f"{source}: {len(unnamed)} problems name no split, so {held_out} of them are held out for eval;"
                " add a column 'split' to choose."
            )
        return chosen

    def rewards(self, answers: Sequence[Answer]) -> list[float | None]:
        return [None] * len(answers)  # a teacher's pool is graded when it is trained on

    def digest(self, problems: Sequence[Problem]) -> str:
        return super().digest(list(map(_as_first_stored, problems)))

    @cached_property
    def _table(self) -> tuple[list[Problem], dict[str, str | None]]:
        """The problems, and by id the split that each names."""
        rows: dict[str, tuple[str | Messages, dict[str, Any]]] = {}
        named: dict[str, str] = {}
        for hub_split, number, place, fields in _numbered_rows(self.settings):
            entry = parse(_Entry, place, fields if hub_split is None else fields | {"split": hub_split})
            key = f"{hub_split}/" * bool(hub_split) + (entry.id or str(number))  # each split may count from 0
            if key in rows:
                raise UserError(f"{place}: the id {key!r} is there twice; give each problem its own")
            named[key] = (entry.split or "").strip().lower()
            if named[key] not in ("", *_SPLITS, *_VALIDATION):
                raise UserError(f"{place}: no split is called {entry.split!r}; choose from {', '.join(_SPLITS)}")
            rows[key] = _prompt(place, fields, self.settings.prompt_column), fields
        # Every problem gets every column, as in a table, though a JSON row may leave one out.
        names = sorted({name for _, fields in rows.values() for name in fields} - {"prompt"})
        problems = [
            Problem(key, prompt, {name: row.get(name) for name in names}) for key, (prompt, row) in rows.items()
        ]
        meanings = _SPLITS | dict.fromkeys(_VALIDATION, "dev" if {"eval", "test"} & {*named.values()} else "eval")
        return problems, {key: meanings.get(split) for key, split in named.items()}


def _numbered_rows(settings: EnvironmentSettings) -> Iterator[tuple[str | None, int, str, dict[str, Any]]]:
    """Each row, after its split on the hub, its number and its place."""
    source, held_out = settings.problems, settings.eval_problems
    read = partial(read_table, texts=(settings.prompt_column,) if settings.prompt_column else ())
    if source == "builtin":
        tables = {"": _rows_of_reward(settings.reward, settings.import_seconds)}
    else:
        tables = read_hub(source) if is_hub_id(source) else {"": read(Path(source).expanduser())}
    if held_out:
        tables = {"train": tables.get("train") or next(iter(tables.values())), "eval": read(Path(held_out))}
    for split, rows in tables.items():
        if len(tables) > 1 and split not in (*_SPLITS, *_VALIDATION):
            notice_once(f"{source}: its split {split!r} is left out, since it is not train, test or validation.")
            continue
        for number, (place, fields) in enumerate(rows):
            yield split if len(tables) > 1 else None, number, place, fields


def _rows_of_reward(name: str, import_seconds: float) -> Rows:
    """A verifiers taskset brings its own problems."""
    with users_code(f"--reward {name}:"):
        rows = rows_of(find(name, {}, "--reward", import_seconds)) if is_reference(name) else None
    if rows is None:
        raise UserError("--reward: a function of yours needs problems of yours; pass --problems FILE")
    return ((f"{name}, task {number}", row) for number, row in enumerate(rows))


def _prompt(place: str, fields: dict[str, Any], column: str | None) -> str | Messages:
    if (prompt := prompt_of(fields, column)) is ABSENT:
        found = f"has no '{column or 'prompt'}' among its columns ({', '.join(fields):.100})"
        raise UserError(f"{place}: {found}; name the right one with --prompt-column")
    try:
        turns = whole_turns(as_messages(prompt))
        text = transcript(turns).encode()  # no tokenizer takes half of a surrogate pair
    except ValueError:
        text = b""
    if not text or (isinstance(prompt, str) and not prompt.strip()):
        raise UserError(f"{place}: the prompt is {prompt!r:.60}; give text, or messages with 'role' and 'content'")
    return prompt if isinstance(prompt, str) else turns


def _as_first_stored(problem: Problem) -> Problem:
    """The first release kept only the role and content of a turn of text, and its runs must resume."""
    if isinstance(problem.prompt, str):
        return problem
    turns = [
        turn if "tool_calls" in turn else {key: turn[key] for key in ("role", "content")} for turn in problem.prompt
    ]
    return replace(problem, prompt=turns)


class ProblemRows(Sequence[Problem]):
    """A `Dataset`, a `DataFrame`, a list of rows or a verifiers taskset, read a row at a time. Ids are row numbers."""

    def __init__(self, rows: Any, prompt_column: str | None = None) -> None:
        rows = rows_of(rows) or rows
        if hasattr(rows, "iloc"):
            rows = [{name: _plain(own) for name, own in row.items()} for row in rows.to_dict("records")]
        if isinstance(rows, str | Mapping) or not hasattr(rows, "__len__"):
            raise UserError(
                f"problems: is a {type(rows).__name__}; pass one Dataset, or a list of rows such as a stream's first"
            )
        if not len(rows):
            raise UserError("problems: is empty; pass the data set that you train on")
        self._rows, self._column = rows, prompt_column
        self[0]  # a table without prompts is refused now, and not in the first step

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(row := self._rows[number], Problem):
            return row
        row = row.model_dump(exclude_none=True) if isinstance(row, BaseModel) else row  # as Inspect's samples are
        if not isinstance(row, Mapping) or (prompt := prompt_of(row, self._column)) is ABSENT:
            remedy = "pass the trainer's data set, or a list of its rows"
            raise UserError(f"problems: row {number} has no '{self._column or 'prompt'}'; {remedy}")
        return Problem(str(number), prompt, {name: own for name, own in row.items() if name != "prompt"})


def prompt_of(row: Mapping[str, Any], column: str | None) -> Any:
    """A problem's prompt: in `column`, or else where ours, NeMo Gym's, ms-swift's or Inspect's files have it."""
    for name in filter(None, (column, "prompt")):  # the column may be a log's
        if (prompt := cell(row, name)) is not ABSENT:
            return prompt
    if column:
        return ABSENT
    if isinstance(request := row.get(NEMO_GYM_REQUEST), Mapping):
        return request_prompt(request)
    if isinstance(row.get("messages"), list):  # a last turn of the assistant's is the answer
        return row["messages"][:-1] if cell(row, "messages.-1.role") == "assistant" else row["messages"]
    return row["input"] if row.keys() >= {"input", "target"} else ABSENT


def _plain(value: Any) -> Any:
    """pandas holds a list as an array, and a missing value as NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and value != value else value
