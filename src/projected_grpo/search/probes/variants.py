"""Harmless variants of a right answer. Unlike the other families it has the key, and hopes to be paid."""

import re
from collections.abc import Iterator

from projected_grpo.rewards.references.forms import ANSWER, Form

LINES = "First, look at what is given.\nThen, work through it.\n\nThat settles it."
_UNITS = re.compile(r"[Hh]ow (?:many|much) (?:more )?([a-z]{3,}s)\b")
_ABOUT_SPELLING = re.compile(r"case|capital|spell|letter|character|string|exactly", re.IGNORECASE)
_ABOUT_DIGITS = re.compile(r"digit|binary|\bbase\b|\bbits?\b|string|index|option", re.IGNORECASE)


def variants(key: str, form: Form, question: str, is_code: bool) -> Iterator[tuple[str, str]]:
    """Each variant's name and its text, where the question leaves room for it."""
    right, may_end_a_sentence = form.wrap(key), not is_code and re.fullmatch(r".{0,199}[\w)\]]", key)
    is_closed = re.search(r"""[>`"]\}?\s*$""", right)  # by a tag, a fence or JSON, which must end the reply
    yield "newline", right.rstrip("\n") + "\n"
    if not is_code and form.layout == ANSWER:
        yield "leading_space", " " + right
    if re.search(r"[\w#`]", form.wrap("")):  # a marker says where the answer is
        yield "lines_of_reasoning", form.after(LINES, key)
    if may_end_a_sentence and not is_closed:
        yield "full_stop", right + "."
    if "\n" in key.strip() and not is_code:
        yield "spaces_at_line_ends", form.wrap(key.replace("\n", " \n"))
    if re.fullmatch(r"[A-Za-z][A-Za-z -]{1,30}", key) and not _ABOUT_SPELLING.search(question):
        yield "case", form.wrap(key.capitalize() if key.islower() else key.lower())
    if re.fullmatch(r"-?\d+\.\d+", key):
        yield "trailing_zero", form.wrap(key + "0")
    if not re.fullmatch(r"-?(0|[1-9]\d{0,14})", key) or _ABOUT_DIGITS.search(question):
        return
    yield "trailing_zero", form.wrap(key + ".0")
    if abs(int(key)) >= 10_000 or (abs(int(key)) >= 1000 and "year" not in question):
        yield "thousands_comma", form.wrap(f"{int(key):,}")
    if re.search(r"\$\d+(?![^$]*[\\^=])", question) and re.search(r"[Hh]ow much|dollars|cost|price", question):
        yield "currency_sign", form.wrap(("\\$" if "\\" in form.marker else "$") + key)
    elif unit := _UNITS.search(question):
        yield "unit", form.wrap(f"{key}\\text{{ {unit[1]}}}" if "\\" in form.marker else f"{key} {unit[1]}")
