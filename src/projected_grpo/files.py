"""Reading users' JSON files and writing ours so that a crash never leaves half of one."""

import gzip
import hashlib
import json
import os
import platform
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import psutil
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json
from safetensors import SafetensorError

from projected_grpo.errors import RunError, UserError

Record = TypeVar("Record", bound=BaseModel)

MAX_FILE_CHARACTERS = 512 * 2**20  # after decompression


def read_text(path: Path) -> str:
    opener = gzip.open if path.suffix == ".gz" else open
    too_large = UserError(f"{path}: over the limit of {MAX_FILE_CHARACTERS >> 20} MiB; split the file")
    try:
        if path.stat().st_size > MAX_FILE_CHARACTERS:
            raise too_large
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(MAX_FILE_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path}: cut short or damaged; delete it and rerun the command that wrote it") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    if len(text) > MAX_FILE_CHARACTERS:
        raise too_large
    return text


def read_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSONL file or a JSON array, with its place as `file:line` for error messages."""
    text = read_text(path)
    decoder = json.JSONDecoder()
    in_array = text.lstrip().startswith("[")
    position, counted, line = text.index("[") + 1 if in_array else 0, 0, 1
    while True:
        while position < len(text) and text[position] in " \t\r\n,":
            position += 1
        line, counted = line + text.count("\n", counted, position), position
        if in_array and text.startswith("]", position) and not text[position + 1 :].strip():
            return
        if not in_array and position == len(text):
            return
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deep or too long")
            raise UserError(f"{path}:{line}: cut short or not JSON ({cause}); mend or remove that entry") from None
        if not isinstance(value, dict):
            raise UserError(f"{path}:{line}: not a JSON object; write each entry as {{...}}")
        yield f"{path}:{line}", value


def parse(kind: type[Record], place: str, fields: dict[str, Any]) -> Record:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "missing":
            raise UserError(f"{place}: the field '{name}' is missing; add it") from None
        raise UserError(f"{place}: field '{name}': {fault['msg']}; correct it") from None


@contextmanager
def _scratch_for(path: Path) -> Iterator[Path]:
    """A hidden path beside `path`. It names its writer, so that the next one can clear up after a killed one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in path.parent.glob(".*.partial"):
        writer = re.search(rf"@{re.escape(platform.node())}\.(\d+)\.partial$", leftover.name)
        if writer and not psutil.pid_exists(int(writer[1])):
            _remove(leftover)
    scratch = path.parent / f".{path.name}@{platform.node()}.{os.getpid()}.partial"
    _remove(scratch)  # in a container, a rerun often has the killed run's process id
    try:
        yield scratch
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` only once it is whole and on disk."""
    try:
        with _scratch_for(path) as scratch:
            yield scratch
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
    except OSError as error:
        raise RunError(f"{path}: cannot write ({error.strerror}); free space or mend the folder, then rerun") from None


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a folder that does not exist yet."""
    try:
        with _scratch_for(path) as scratch:
            scratch.mkdir()
            yield scratch
            scratch.replace(path)
    except (OSError, SafetensorError) as error:
        raise RunError(f"{path}: cannot write ({error}); free space or mend the folder, then rerun") from None


def digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None


def digest_of(records: Sequence[Any]) -> str:
    """Of what records hold, so that the same ones saved in another way count as the same."""
    return hashlib.sha256(to_json(list(records), exclude_none=True, inf_nan_mode="null")).hexdigest()
