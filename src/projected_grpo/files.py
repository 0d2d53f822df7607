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
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import psutil
from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticSerializationError, to_json
from safetensors import SafetensorError

from projected_grpo.errors import RunError, UserError

Record = TypeVar("Record", bound=BaseModel)

MAX_FILE_CHARACTERS = 512 * 2**20  # after decompression
_DECODER = json.JSONDecoder()
_BETWEEN_ENTRIES = re.compile(r"[ \t\r\n,]*")


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    """UTF-8, gzipped if the name says so. A fault while reading becomes a UserError."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        with path.open("rb") as raw:
            if not b"\x1f\x8b".startswith(raw.read(2)):
                raise UserError(f"{path}: is named .gz but is not gzipped; drop .gz from its name") from None
        remedy = "restore it, or move it aside and rerun the command that wrote it"
        raise UserError(f"{path}: cut short or damaged; {remedy}") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_CHARACTERS:
        raise UserError(f"{path}: over the limit of {MAX_FILE_CHARACTERS >> 20} MiB; split the file")


def read_text(path: Path, newline: str | None = None) -> str:
    with open_text(path, newline) as file:
        _check_size(path, path.stat().st_size)
        text = file.read(MAX_FILE_CHARACTERS + 1)
    _check_size(path, len(text))
    return text


def read_objects(path: Path, any_length: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSONL file or a JSON array, with its place as `file:line` for error messages.

    JSONL streams: with `any_length`, the size limit holds for a line and not the file. Other JSON is read whole,
    since no streaming parser takes both a bare NaN and half of a surrogate pair, which Python's own `json` writes.
    """
    with open_text(path) as file:
        _check_size(path, 0 if any_length else path.stat().st_size)
        size = 0
        for number, line in enumerate(iter(partial(file.readline, MAX_FILE_CHARACTERS + 1), ""), 1):
            _check_size(path, size := len(line) + (0 if any_length else size))
            if not (text := line.strip(" \t\r\n,")):
                continue
            value, end = ({}, 0) if text.startswith("[") else _decoded(f"{path}:{number}", text, 0, may_go_on=True)
            if end != len(text):
                _check_size(path, path.stat().st_size)
                _check_size(path, size + len(rest := file.read(MAX_FILE_CHARACTERS + 1)))
                yield from _objects_in(path, (line + rest).strip(), number)
                return
            yield f"{path}:{number}", value


def _objects_in(path: Path, text: str, line: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """An array's objects, or objects one after another, as `jq` prints them. `text` begins on `line`."""
    is_array = text.startswith("[")
    counted, end = 0, int(is_array)
    while True:
        gap = _BETWEEN_ENTRIES.match(text, end)
        start = gap.end() if gap else end
        line, counted = line + text.count("\n", counted, start), start
        if is_array and text.startswith("]", start):
            if start + 1 < len(text):
                line += text.count("\n", start, len(text) - len(text[start + 1 :].lstrip()))
                raise _not_json(f"{path}:{line}", "text after the closing ]")
            return
        if start == len(text) and not is_array:
            return
        value, end = _decoded(f"{path}:{line}", text, start)
        yield f"{path}:{line}", value


def _decoded(place: str, text: str, start: int, may_go_on: bool = False) -> tuple[dict[str, Any], int]:
    """The object at `start`, and where it ends: at 0 for one that `may_go_on` past the text, and does."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError) as error:
        if may_go_on and getattr(error, "pos", None) == len(text):
            return {}, 0
        raise _not_json(place, getattr(error, "msg", "too deep or too long")) from None
    if not isinstance(value, dict):
        raise UserError(f"{place}: not a JSON object; write each entry as {{...}}")
    return value, end


def _not_json(place: str, cause: str) -> UserError:
    return UserError(f"{place}: cut short or not JSON ({cause}); mend or remove that entry")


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
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a hidden path for a file or a folder, which becomes `path` at the end.

    It names its writer, so that the next one can clear up after a killed one.
    """
    scratch = path.parent / f".{path.name}@{platform.node()}.{os.getpid()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for leftover in path.parent.glob(".*.partial"):
            writer = re.search(rf"@{re.escape(platform.node())}\.(\d+)\.partial$", leftover.name)
            # In a container, a rerun often has the killed run's process id.
            if leftover == scratch or (writer and not psutil.pid_exists(int(writer[1]))):
                _remove(leftover)
        yield scratch
        scratch.replace(path)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunError(f"{path}: cannot write ({cause}); free space or mend the folder, then rerun") from None
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """The file appears only once it is whole and on disk."""
    with written_whole(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def is_same_path(one: str | None, other: str | None) -> bool:
    """However each is spelled."""
    return bool(one and other and os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other))


def digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None


def digest_of(records: Sequence[Any]) -> str:
    """Of what records hold, so that the same ones saved in another way count as the same."""
    try:
        content = to_json(list(records), exclude_none=True, inf_nan_mode="null", bytes_mode="hex", fallback=_contents)
    except PydanticSerializationError:  # half of a surrogate pair, which JSON files may hold
        content = _contents(list(records)).encode()
    return hashlib.sha256(content).hexdigest()


def _contents(value: Any) -> str:
    """Of a value that JSON lacks, such as an array or a function; the same in every process."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    elif hasattr(value, "tobytes"):  # an image, whose repr gives only its size
        value = getattr(value, "size", None), hashlib.sha256(value.tobytes()).hexdigest()
    return re.sub(r" at 0x[0-9a-fA-F]+", "", ascii(value))
