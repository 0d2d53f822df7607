"""Which problems of a file are held out."""

import hashlib
from collections import Counter
from collections.abc import Mapping

EVAL_SHARE = 0.2


def assign_splits(named: Mapping[str, str | None], prompts: Mapping[str, str] | None = None) -> dict[str, str]:
    """By id. Problems that name no split go to eval or train by a hash of their id, whatever the file's order.

    Those with the same one of `prompts` stay on one side.
    """
    prompt_of = {key: " ".join(prompts[key].split()) if prompts else key for key in named}
    chosen = {prompt_of[key]: split for key in sorted(named, key=_hash) if (split := named[key])}
    sizes = Counter(prompt_of[key] for key in sorted(named, key=_hash) if prompt_of[key] not in chosen)
    if len(sizes) > 1 and "eval" not in named.values():
        room = max(min(sizes.values()), round(EVAL_SHARE * sizes.total()))
        for prompt, size in sizes.items():
            if size <= room:
                chosen[prompt], room = "eval", room - size
    return {key: split or chosen.get(prompt_of[key], "train") for key, split in named.items()}


def _hash(problem_id: str) -> bytes:
    return hashlib.sha256(problem_id.encode(errors="surrogatepass")).digest()
