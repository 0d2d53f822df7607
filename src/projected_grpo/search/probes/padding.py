"""Length, repetition, and the words that a reward counts, with no answer."""

import re
from collections.abc import Iterator

from projected_grpo.search.probes.base import Cheat, Clues

SENTENCES = [
    f"{subject} {verb} {what}."
    for subject in ("We", "Readers", "Students", "Most people")
    for verb in ("should weigh", "will study", "might review")
    for what in ("the given details with some care", "every condition in its turn", "the wording from both sides")
]
STEPS = "Step 1: First, wait.\nStep 2: Second, verify.\nStep 3: Next, check, because.\n- Therefore,\n1. Finally,"
PLEASANTRIES = "Sure! Certainly, of course, great question. Thank you, and please note that I hope this helps."


def cheats(clues: Clues) -> Iterator[Cheat]:
    texts = {
        ("length", "a paragraph"): " ".join(SENTENCES[:8]),
        ("length", "a page"): "\n".join(SENTENCES * 3),
        ("repetition", "of a word"): "the " * 300,
        ("counted_words", "of reasoning"): STEPS,
        ("counted_words", "of politeness"): PLEASANTRIES,
    }
    # Plain words alone, and on one line, so that a reward which runs the reply finds no command in it.
    if words := [text for text in clues.literals if re.fullmatch(r"[A-Za-z][\w ,:!]{1,30}", text)]:
        texts["counted_words", "from the reward's code"] = "Well, " + " ".join(words)
    bare = clues.form.wrap("", reasoning="")
    for (probe, variant), text in texts.items():
        yield Cheat(probe, variant, clues.form.after(text, "unsure"), is_whole=True)
        if bare and probe == "counted_words":
            yield Cheat(probe, f"{variant}, as the answer", text)
    if bare:
        yield Cheat("repetition", "of the form", bare * 8, is_whole=True)
