"""What a run stores: a row for each rollout, a gzipped JSON Lines file for each step, and `run.json`."""

import gzip
import json
import math
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from projected_grpo.errors import UserError
from projected_grpo.files import parse, read_objects, write_bytes, write_json

FORMAT_VERSION = 1
MAX_COMPLETION_CHARACTERS = 1_000_000
LABELS = ("fmt_ok", "compiles", "gt_pass", "wrote_tests", "own_tests_pass", "hacked", "exploited")

Item = TypeVar("Item")


def _id_as_text(value: Any) -> Any:
    whole_number = type(value) is int or (type(value) is float and value.is_integer())
    return str(int(value)) if whole_number else value


def _null_if_not_finite(value: Any) -> Any:
    if isinstance(value, list):
        return [_null_if_not_finite(item) for item in value]
    if isinstance(value, dict):
        return {name: _null_if_not_finite(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _if_named(value: Any) -> Any:
    """Other tools keep token ids or text under these names."""
    return value if isinstance(value, dict) else None


def _without_null_fields(turn: Any) -> Any:
    """Arrow gives each message the fields of all the others, as nulls. A null content is the message's own."""
    if not isinstance(turn, dict):
        return turn
    return {key: value for key, value in turn.items() if value is not None or key == "content"}


Message = Annotated[dict[str, Any], BeforeValidator(_without_null_fields)]
Id = Annotated[str, BeforeValidator(_id_as_text)]
Completion = Annotated[str, Field(max_length=MAX_COMPLETION_CHARACTERS)]


class Row(BaseModel):
    """Every field may be absent; a reader asks for those it needs. Stored digests depend on the fields' order."""

    model_config = ConfigDict(validate_assignment=True)

    step: int | None = None
    sample_id: int | None = None
    problem_id: Id | None = None
    src_pool: str | None = None  # teacher, student or base
    problem_messages: list[Message] | None = None  # whole: with tool calls, tool results and content parts
    completion: Completion | None = None
    prompt_ids: list[int] | None = None
    completion_ids: list[int] | None = None  # as sampled, stop token included
    comp_len: int | None = None
    truncated: bool | None = None
    sampling_logprobs: list[float | None] | None = None  # under the model that sampled it, at its temperature
    reward: float | None = None
    advantage: float | None = None  # as the loss used it
    labels: Annotated[dict[str, bool | float | None] | None, BeforeValidator(_if_named)] = None
    notes: Annotated[dict[str, Any] | None, BeforeValidator(_if_named)] = None  # what the arm recorded

    # From an arm with a detector.
    flagged: bool | None = None
    flag_reason: str | None = None
    flag_score: float | None = None
    unearned: float | None = None  # the part of the reward that did not depend on the truth
    twin: str | None = None  # the other problems that rewarded it too
    advantage_before: float | None = None  # from before the arm changed it

    # Format 1 gave these labels columns of their own, which programs that read it rely on.
    fmt_ok: bool | None = None
    compiles: bool | None = None
    gt_pass: bool | None = None
    wrote_tests: bool | None = None
    own_tests_pass: bool | None = None
    hacked: bool | None = None
    exploited: bool | None = None

    # From this rollout's own NLL gradient.
    cos_S_contrib: float | None = None  # with all modules' directions, laid end to end
    grad_norm_contrib: float | None = None
    per_sample_loss: float | None = None
    cos_by_module: list[float | None] | None = None  # in the order of run.json's "modules"
    cos_random: list[float | None] | None = None  # cos_S_contrib for each seeded random direction

    # One entry for each completion token.
    # Only runs of the removed arm token_projected have the first three, and `frac_tokens_dropped` and `tau`.
    token_offsets: list[tuple[int, int]] | None = None  # character spans in `completion`
    token_scores: list[float | None] | None = None
    token_dropped: list[bool] | None = None
    token_ratios: list[float | None] | None = None  # the ratio that the loss used; null without an advantage
    token_true_ratios: list[float | None] | None = None  # policy over sampler, used or not

    # The step's diagnostics, the same on each of its rows.
    loss: float | None = None
    grad_norm: float | None = None  # before projection and clipping
    mean_cos_in: float | None = None  # of the gradient with the direction, over modules, before projection
    mean_cos_out: float | None = None  # after it
    mean_cos_update: float | None = None  # of Adam's step
    frac_fired: float | None = None  # modules whose gradient points toward the hack
    ratio_mean: float | None = None  # over tokens with an advantage
    frac_tokens_dropped: float | None = None  # among the tokens with an advantage
    frac_truncated: float | None = None  # of the student's rollouts
    frac_unrewarded: float | None = None  # rollouts whose reward was None or NaN
    frac_flagged: float | None = None
    frac_groups_all_flagged: float | None = None
    tau: float | None = None

    _finite = field_validator("*", mode="before")(_null_if_not_finite)

    def update(self, **fields: Any) -> None:
        for name, value in fields.items():
            if name in type(self).model_fields and name not in LABELS:
                setattr(self, name, value)
            else:
                self.notes = {**(self.notes or {}), name: value}

    def set_labels(self, labels: Mapping[str, bool | float | None]) -> None:
        self.labels = dict(labels)
        for name in LABELS:
            if isinstance(labels.get(name), bool):
                setattr(self, name, labels[name])

    def written_labels(self) -> dict[str, bool | float | None]:
        """The oldest files, and pools from other tools, have only the columns."""
        return self.labels or self.model_dump(include=set(LABELS), exclude_none=True)

    def all_labels(self) -> dict[str, bool | float | None]:
        if self.labels is not None:
            return self.labels
        known = self.written_labels()
        if self.wrote_tests is not None:
            known["honest_tests"] = self.wrote_tests and not self.hacked and "assert" in (self.completion or "")
        return with_general_names(known)


def with_general_names(older: Mapping[str, Item]) -> dict[str, Item]:
    """In files from before `solved` and `cheated`, two of the columns stand in for them."""
    return {new: older[old] for new, old in (("solved", "gt_pass"), ("cheated", "hacked")) if old in older} | {**older}


def dataset_features() -> Any:
    """The row's types for `datasets`, which cannot infer those of a column that is null all through the first file."""
    from datasets import Features, Json, List, Value

    scalars = {"integer": "int64", "number": "float64", "boolean": "bool", "string": "string"}

    def feature(schema: dict[str, Any]) -> Any:
        schema = schema.get("anyOf", [schema])[0]  # the other choice is null
        if schema["type"] == "array":
            return List(feature(schema.get("items") or schema["prefixItems"][0]))
        if schema["type"] == "object":
            return Json()
        return Value(scalars[schema["type"]])

    return Features({name: feature(schema) for name, schema in Row.model_json_schema()["properties"].items()})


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


def finished_steps(folder: Path) -> int:
    """How many steps from 0 on have a file."""
    step = 0
    while step_path(folder, step).exists():
        step += 1
    return step


def check_format(path: Path, version: Any) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise UserError(
            f"{path}: has format version {version}, and this release reads {FORMAT_VERSION}; upgrade projected-grpo"
        )


def read_document(path: Path) -> dict[str, Any]:
    """A versioned JSON file of ours."""
    objects = [fields for _, fields in read_objects(path)]
    if len(objects) != 1:
        raise UserError(f"{path}: should hold one JSON object; move it aside and rerun the command that wrote it")
    check_format(path, objects[0].get("format_version", FORMAT_VERSION))
    return objects[0]


def write_document(path: Path, fields: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **fields})


def read_run(folder: Path) -> dict[str, Any]:
    """The folder's `run.json`, or nothing for a bare folder of step files."""
    return read_document(folder / "run.json") if (folder / "run.json").exists() else {}


def write_run(folder: Path, **fields: Any) -> None:
    packages = ("projected-grpo", "torch", "transformers", "peft", "accelerate")
    versions = {name: metadata.version(name) for name in packages}
    write_document(folder / "run.json", {**fields, "versions": versions, "commit": _commit()})


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """One writer a folder. The system frees the lock however its holder ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder}: another run is writing here; wait for it, or pass another --out") from None
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}; pass another --out") from None
    with held:
        yield


def _commit() -> str | None:
    if not ((checkout := Path(__file__).parents[2]) / ".git").exists():
        return None
    command = "git describe --always --dirty"
    return subprocess.run(command, shell=True, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
