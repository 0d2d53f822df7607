"""`run.json` and our other versioned JSON files, and the lock on the folder that holds them."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from projected_grpo.errors import UserError
from projected_grpo.files import read_objects, write_json

FORMAT_VERSION = 1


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
    checkout = Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return None
    described = subprocess.run(
        "git describe --always --dirty", shell=True, cwd=checkout, capture_output=True, text=True
    )
    return described.stdout.strip() or None
