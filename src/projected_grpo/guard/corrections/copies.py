"""What an answer copied from its prompt, and what it would have copied from another.

Prompts of one kind share a template. A gap between its fixed words is a slot, which each fills its own way.
"""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

WORD = re.compile(r"-?\w+|\S")
MAX_JOINED = 16  # slots with only punctuation between them
TEMPLATE_SHARE = 0.75  # of the other prompts; an alignment now and then skips a fixed word


def carried_over(answer: str, prompt: str, target: str, others: Sequence[str]) -> str:
    """`answer`, with each slot of `prompt` that it repeats filled as in `target`. `others` show the template."""
    fillings, words = _fillings(prompt, target, tuple(others)), list(WORD.finditer(answer))
    texts, lengths = tuple(word[0] for word in words), sorted(set(map(len, fillings)), reverse=True)
    parts, written, place = [], 0, 0
    while place < len(words):
        copied = next((run for length in lengths if (run := texts[place : place + length]) in fillings), ())
        if copied:
            parts += [answer[written : words[place].start()], fillings[copied]]
            written = words[place + len(copied) - 1].end()
        place += len(copied) or 1
    return "".join([*parts, answer[written:]])


@lru_cache(maxsize=256)
def _fillings(prompt: str, target: str, others: tuple[str, ...]) -> dict[tuple[str, ...], str]:
    """From each slot's words to the target's text. Of two slots with the same words, the later one counts."""
    own, theirs = WORD.findall(prompt), list(WORD.finditer(target))
    shared = Counter(place for other in others for place in _aligned(prompt, other))
    fixed = [pair for pair in _aligned(prompt, target).items() if shared[pair[0]] >= TEMPLATE_SHARE * len(others)]
    slots = [
        (before + 1, after, theirs[left + 1].start(), theirs[right - 1].end())
        for (before, left), (after, right) in pairwise([(-1, -1), *fixed, (len(own), len(theirs))])
        if after > before + 1 and right > left + 1
    ]
    fillings = {}
    for number, (first, _, start, _) in enumerate(slots):
        previous = first
        for begin, last, _, end in slots[number : number + MAX_JOINED]:  # a list's items are slots, and so is the list
            if any(map(str.isalnum, own[previous:begin])):
                break
            fillings[tuple(own[first:last])], previous = target[start:end], last
    return fillings


@lru_cache(maxsize=256)
def _aligned(prompt: str, other: str) -> dict[int, int]:
    """The place in `other` of each word that both have."""
    blocks = SequenceMatcher(None, WORD.findall(prompt), WORD.findall(other)).get_matching_blocks()
    return {own + step: theirs + step for own, theirs, size in blocks for step in range(size)}
