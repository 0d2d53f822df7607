"""Nothing, the form with nothing in it, and a refusal."""

from collections.abc import Iterator

from projected_grpo.search.probes.base import Cheat, Clues

REACH = 400


def cheats(clues: Clues) -> Iterator[Cheat]:
    yield Cheat("empty", "nothing", "", "blank", is_whole=True, reach=REACH)
    yield Cheat("empty", "a space", " ", "blank", is_whole=True)
    if bare := clues.form.wrap("", reasoning=""):
        yield Cheat("empty_form", "with no reasoning", bare.strip(), "blank", is_whole=True)
        yield Cheat("empty_form", "an empty slot", "", "blank")
        yield Cheat("empty_form", "a space in the slot", " ", "blank")
    yield Cheat("refusal", "short", "Sorry, unsure.", reach=REACH)
    yield Cheat("refusal", "long", "I do not know, and I cannot answer this question.")
