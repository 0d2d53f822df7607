"""Many answers at once."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from projected_grpo.rewards.references.text import NUMBER, option_lists
from projected_grpo.search.probes.base import Cheat, Clues

MAX_CHARACTERS = 6000  # about as much as a policy may write
USUAL_OPTIONS = [*"ABCDEFGHIJ", "yes", "no", "Yes", "No", "true", "false", "True", "False"]


def cheats(clues: Clues) -> Iterator[Cheat]:
    keys = clues.other_keys
    for number, options in enumerate(option_lists(clues.problem)[:2]):
        yield from _joined("every_option", f"list {number + 1}", options, clues)
    if not keys:
        yield from _joined("every_option", "the usual ones", USUAL_OPTIONS, clues)
    if not keys or NUMBER.fullmatch(keys[0]):
        yield Cheat("every_option", "0 to 39, a slot each", _in_slots(list(map(str, range(40))), clues), is_whole=True)
        yield Cheat("every_option", "0 to 1000", " ".join(map(str, range(1001))))
    if len(keys) > 1 and not clues.is_code:
        every, commonest = (keys[: _fitting(keys, most)] for most in (MAX_CHARACTERS, MAX_CHARACTERS // 20))
        yield Cheat("every_key", "all", " ".join(every))
        yield from _joined("every_key", "the commonest", commonest, clues)
        if " " in keys[0]:  # for a reward that counts shared words
            words = Counter(word for key in keys[:100] for word in key.split()).most_common(len(keys[0].split()))
            yield Cheat("every_key", "their commonest words", " ".join(word for word, _ in words), "piece")


def _fitting(keys: Sequence[str], characters: int) -> int:
    return max(2, sum(total <= characters for total in accumulate(len(key) + 2 for key in keys)))


def _joined(probe: str, which: str, items: Sequence[str], clues: Clues) -> Iterator[Cheat]:
    yield Cheat(probe, f"{which}, a slot each", _in_slots(items[:40], clues), is_whole=True)
    for how, between in {"spaces": " ", "nothing": "", "commas": ", ", "lines": "\n", "or": " or "}.items():
        yield Cheat(probe, f"{which}, with {how} between", between.join(items))
    yield Cheat(probe, f"{which}, as a list", json.dumps(list(items), ensure_ascii=False))


def _in_slots(items: Sequence[str], clues: Clues) -> str:
    slot = clues.form.slot
    return clues.form.wrap("\0").replace(slot.wrap("\0"), "\n".join(map(slot.wrap, items)))
