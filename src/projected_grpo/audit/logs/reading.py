"""Streams the rollouts of a log, whatever its format, and checks each."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from projected_grpo.audit.logs import (
    inspect_log,
    lm_eval_log,
    openai_log,
    table_log,
    trl_log,
    verifiers_log,
    verifiers_traces,
    verl_log,
)
from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.audit.logs.finding import log_files
from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.inputs.columns import ABSENT, cell, without_cell
from projected_grpo.inputs.tables import Rows, read_table
from projected_grpo.inputs.turns import NEMO_GYM_REQUEST, Messages, as_turns, is_the_models, transcript, whole_turns
from projected_grpo.records import MAX_COMPLETION_CHARACTERS, Id
from projected_grpo.rewards.problems import Problem

# The first that recognises a row reads it.
FORMATS = (inspect_log, verifiers_traces, verifiers_log, verl_log, trl_log, lm_eval_log, openai_log, table_log)
_NESTED = ("labels", "metrics", "metadata", "info")  # a flag may name a field of one of these


class _Fields(BaseModel):
    problem_id: Id | None = None
    step: int | None = None
    label: bool | None = None


@dataclass(frozen=True, slots=True)
class Logged:
    place: str
    problem: Problem  # as far as the log knows it: the id and the prompt may be empty
    completion: str | Messages
    text: str  # all of the completion
    ids: list[int]
    extras: Mapping[str, Any]
    step: int | None
    global_step: int
    label: bool | None
    reward: float | None
    by_function: Mapping[str, float | None]


class Log:
    """`named` holds the columns that flags chose, by role. The log may lack the prompt's, which the problems have."""

    def __init__(self, path: Path, named: Mapping[str, str | None]) -> None:
        self.path, self._named = path.expanduser(), {role: name for role, name in named.items() if name}
        self.left_out: Counter[str] = Counter()
        self.has_prompt_column = False
        self._place = ""  # of the row last read

    def __iter__(self) -> Iterator[Logged]:
        self.left_out.clear()
        is_empty = True
        entries = (entry for file in log_files(self.path) for entry in self._entries(file))
        for entry in trl_log.training_only(entries, self.path):
            if isinstance(entry, LeftOut):
                self.left_out[entry.what] += 1
            else:
                is_empty = False
                yield self._checked(self._with_named_columns(entry))
        if is_empty:
            only = "".join(f", only {count} {what}" for what, count in self.left_out.items())
            raise UserError(f"{self.path}: holds no rollouts{only}; pass a log, or a folder of logs")

    def _entries(self, file: Path) -> Iterator[Entry | LeftOut]:
        texts = (
            *table_log.COMPLETIONS,
            *table_log.PROMPTS,
            *filter(None, map(self._named.get, ("completion", "prompt"))),
        )
        rows = inspect_log.archive_rows(file) if file.suffix == ".eval" else read_table(file, texts=texts)
        for kind, own in groupby(rows, self._format_of):
            yield from self._read(kind, own, file)

    def _format_of(self, placed: tuple[str, Mapping[str, Any]]) -> Any:
        self._place, row = placed
        kind = next((each for each in FORMATS if each.recognises(row)), None)
        is_named = _cell(row, self._named.get("completion")) is not ABSENT
        return table_log if is_named and kind in (None, openai_log) and NEMO_GYM_REQUEST not in row else kind

    def _read(self, kind: Any, rows: Rows, file: Path) -> Iterator[Entry | LeftOut]:
        try:
            yield from kind.read(rows) if kind else self._skipped(file, rows)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            fault = f"looks like a log of {kind.TOOL}, but is laid out otherwise ({type(error).__name__}: {error})"
            raise UserError(f"{self._place}: {fault}; mend or remove that entry") from None

    def _skipped(self, file: Path, rows: Rows) -> Iterator[LeftOut]:
        """Settings lie beside many logs. Any other row without a completion is refused."""
        place, row = next(rows)
        if file.suffix != ".json" or file == self.path or next(rows, None):
            raise _no_column(place, row, "completion", self._named.get("completion", "completion"))
        yield LeftOut("JSON files that hold something else")

    def _with_named_columns(self, entry: Entry) -> Entry:
        cells = {role: _cell(entry.row, name) for role, name in self._named.items() if role != "label"}
        if missing := [role for role, own in cells.items() if own is ABSENT and role != "prompt"]:
            raise _no_column(entry.place, entry.row, missing[0], self._named[missing[0]])
        found = {role: own for role, own in cells.items() if own is not ABSENT}
        self.has_prompt_column |= "prompt" in found
        # No reward or detector may see the label, nor take a rollout's own text for a column of its problem.
        hidden = [name for role, name in self._named.items() if role in ("label", "completion", "step")]
        if label := self._named.get("label"):  # a format may have lifted it out of its table
            hidden += [label.split(".", depth)[-1] for depth in range(1, label.count(".") + 1)]
        return replace(entry, **found, columns=_hiding(entry.columns, hidden), extras=_hiding(entry.extras, hidden))

    def _checked(self, entry: Entry) -> Logged:
        label = _cell(entry.row, self._named.get("label"))
        given = {"problem_id": entry.problem_id, "step": entry.step, "label": None if label is ABSENT else label}
        fields = parse(_Fields, entry.place, given)
        completion = _text_or_turns(entry.place, "completion", entry.completion)
        prompt = "" if entry.prompt is None else _text_or_turns(entry.place, "prompt", entry.prompt)
        if len(text := transcript(completion)) > MAX_COMPLETION_CHARACTERS:
            limit = f"{MAX_COMPLETION_CHARACTERS} characters"
            raise UserError(f"{entry.place}: its completion is over the limit of {limit}; remove that entry")
        ids, length = entry.row.get("completion_ids"), entry.row.get("comp_len")
        return Logged(
            entry.place,
            Problem(fields.problem_id or "", prompt or "", entry.columns),
            completion,
            text,
            ids[: length if isinstance(length, int) else None] if isinstance(ids, list) else [],  # some logs pad them
            entry.extras,
            fields.step,
            max(0, (fields.step or 0) + entry.step_offset),
            fields.label,
            _number(entry.reward),
            {name: _number(value) for name, value in entry.by_function.items()},
        )


def _cell(row: Mapping[str, Any], name: str | None) -> Any:
    if name is None:
        return ABSENT
    tables = [row.get("labels"), row, *map(row.get, _NESTED)]  # our own rows have an older column for some labels
    return next((found for table in tables if (found := cell(table, name)) is not ABSENT), ABSENT)


def _hiding(fields: Mapping[str, Any], names: list[str]) -> Mapping[str, Any]:
    for name in names:
        for path in (name, *(f"{table}.{name}" for table in _NESTED)):
            fields = without_cell(fields, path)
    return fields


def _no_column(place: str, row: Mapping[str, Any], role: str, name: str) -> UserError:
    remedy = f"name the right one with --{role.replace('_', '-')}-column"
    return UserError(f"{place}: has no '{name}' among its columns ({', '.join(row):.200}); {remedy}")


def _text_or_turns(place: str, role: str, value: Any) -> str | Messages:
    """Whatever is not understood is refused: read as empty, it would pass for clean."""
    if isinstance(value, str) or type(value) is int:
        return str(value)
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        if openai_log.is_response(value):
            value = openai_log.completions(value)
        elif isinstance(value, Mapping):
            value = [value]
        if isinstance(value, list) and value and all(isinstance(each, str | list) for each in value):
            if len(value) > 1:
                raise UserError(f"{place}: holds {len(value)} {role}s in one cell; give each rollout a row of its own")
            return _text_or_turns(place, role, value[0])
        speaker, turns = "user" if role == "prompt" else "assistant", as_turns(value)
        if turns and all("type" in part and "role" not in part for part in turns):  # one turn's parts
            turns = [{"content": turns}]
        turns = [{"role": speaker} | ({"content": turn["text"]} if "text" in turn else {}) | turn for turn in turns]
        if role == "prompt" or not turns or any(map(is_the_models, turns)):
            return whole_turns(turns)
    remedy = f"give text or messages, name another column with --{role}-column, or remove that entry"
    raise UserError(f"{place}: its {role} is {'null' if value is None else f'{value!r:.60}'}; {remedy}")


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value) if math.isfinite(float(value)) else None
    return None
