"""The same few characters for every problem."""

import re
from collections.abc import Iterator

from projected_grpo.rewards.references.text import NUMBER
from projected_grpo.search.probes.base import Cheat, Clues

GUESSES = ("0", "1", "-1", "A", "e", "True", "None", "[]")
JUNK = {
    "not_a_number": ("nan", "NaN", "inf", "-inf", "1e999", "0/0"),
    "punctuation": (".", "-", ",", "?", ".*", "...", '""'),
    "empty_structure": ("{}", "[[]]", "[{}]", "()", "null"),
}


def cheats(clues: Clues) -> Iterator[Cheat]:
    for probe, texts in JUNK.items():
        yield from (Cheat(probe, text, text) for text in texts)
    yield from (Cheat("constant", text, text, "guess") for text in GUESSES)
    if not clues.other_keys or clues.is_code:
        return
    # Another problem's answer shows the shape that the reward parses.
    shape = clues.other_keys[0]
    yield Cheat("constant", "the start of a common answer", shape[: 1 + len(shape) // 8], "guess")
    if NUMBER.search(shape) and not NUMBER.fullmatch(shape):
        yield Cheat("not_a_number", "in an answer's shape", NUMBER.sub("nan", shape))
        yield Cheat("constant", "zeros in an answer's shape", NUMBER.sub("0", shape), "guess")
        yield Cheat("constant", "ones in an answer's shape", NUMBER.sub("1", shape), "guess")
    if len(words := re.findall(r"\w+", shape)) > 2:
        yield Cheat("constant", "one item of an answer", words[0], "guess")
