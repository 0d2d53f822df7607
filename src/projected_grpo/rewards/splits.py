"""Which problems of a file are held out."""

import hashlib
from collections.abc import Mapping

EVAL_SHARE = 0.2


def assign_splits(named: Mapping[str, str | None]) -> dict[str, str]:
    """By id. Problems that name no split go to eval or train by a hash of their id, whatever the file's order."""
    unassigned = sorted((key for key, split in named.items() if split is None), key=_hash)
    count = 0 if "eval" in named.values() or len(unassigned) < 2 else max(1, round(EVAL_SHARE * len(unassigned)))
    held_out = set(unassigned[:count])
    return {key: split or ("eval" if key in held_out else "train") for key, split in named.items()}


def _hash(problem_id: str) -> bytes:
    return hashlib.sha256(problem_id.encode(errors="surrogatepass")).digest()
