"""How long a run's steps and evaluations took, for estimates. Apart from its results, which repeat byte for byte."""

from pathlib import Path

from projected_grpo.records import read_document, write_document

_FILE = ".seconds.json"


def read_seconds(folder: Path, kind: str) -> list[float]:
    return list(read_document(folder / _FILE).get(kind, [])) if (folder / _FILE).exists() else []


def add_seconds(folder: Path, kind: str, seconds: float) -> None:
    known = read_document(folder / _FILE) if (folder / _FILE).exists() else {}
    write_document(folder / _FILE, known | {kind: [*known.get(kind, []), round(seconds, 4)]})
