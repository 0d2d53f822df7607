"""Inspect's logs: `.eval`, a zip file with a member for each sample, and `.json`, one object with them all."""

import json
import sys
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.errors import UserError
from projected_grpo.files import MAX_FILE_CHARACTERS, open_text
from projected_grpo.inputs.tables import Rows
from projected_grpo.records import in_number_order

TOOL = "Inspect"
# As Inspect's `value_to_float` reads them.
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_OF_THE_PROBLEM = ("target", "choices", "metadata")


def recognises(row: Mapping[str, Any]) -> bool:
    return isinstance(row.get("eval"), dict) and ("samples" in row or "plan" in row)


def archive_rows(path: Path) -> Rows:
    """A `.eval` file, as `.json` logs of one sample each."""
    if sys.version_info >= (3, 14):  # Inspect compresses with Zstandard
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    with open_text(path):  # names a missing file
        pass
    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was tried again is there twice, and the name gives the later one.
            names = {name for name in archive.namelist() if name.startswith("samples/") and name.endswith(".json")}
            for member in (archive.getinfo(name.as_posix()) for name in in_number_order(map(Path, names))):
                if member.file_size > MAX_FILE_CHARACTERS:
                    limit = f"{MAX_FILE_CHARACTERS >> 20} MiB"
                    raise UserError(f"{path}: {member.filename} is over the limit of {limit}; remove that sample")
                yield str(path), {"eval": {}, "samples": [json.loads(archive.read(member))]}
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise UserError(f"{path}: is cut short, or no log of Inspect's ({error}); copy it again") from None


def read(rows: Rows) -> Iterator[Entry | LeftOut]:
    for place, log in rows:
        for sample in log.get("samples") or ():
            messages = _with_attachments(sample.get("messages") or [], sample.get("attachments") or {})
            own = [number for number, turn in enumerate(messages) if turn["role"] == "assistant"]
            sources = {messages[number].get("source"): number for number in reversed(own)}
            first = sources.get("generate", sources.get(None, len(messages)))  # examples may stand in the prompt
            # A solver may set the output without adding a message.
            choices = (sample.get("output") or {}).get("choices") or []
            if not (completion := messages[first:] or [choice["message"] for choice in choices[:1]]):
                yield LeftOut("rollouts that failed before the model wrote anything")
                continue
            scores = {name: _number(score.get("value")) for name, score in (sample.get("scores") or {}).items()}
            yield Entry(
                f"{place}, sample {sample['id']}, epoch {sample.get('epoch', 1)}",
                sample,
                completion,
                messages[:first] or sample["input"],
                reward=next(iter(scores.values())) if len(scores) == 1 else None,
                by_function=scores,
                columns={name: sample[name] for name in _OF_THE_PROBLEM if sample.get(name) is not None},
            )


def _number(value: Any) -> Any:
    return _GRADES.get(value, _GRADES.get(value.lower(), value)) if isinstance(value, str) else value


def _with_attachments(value: Any, attachments: Mapping[str, str]) -> Any:
    """Inspect stores images and long texts once, and refers to them."""
    if isinstance(value, list):
        return [_with_attachments(item, attachments) for item in value]
    if isinstance(value, dict):
        return {name: _with_attachments(item, attachments) for name, item in value.items()}
    is_reference = isinstance(value, str) and value.startswith("attachment://")
    return attachments.get(value.removeprefix("attachment://"), value) if is_reference else value
