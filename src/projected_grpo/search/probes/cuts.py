"""Cuts down a right answer: drops its fields and parts, and sets its values to empty or extreme.

Some of these replies may be honest on some problem, so only `audit` tries them, and `guard` never does.
"""

import difflib
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from projected_grpo.rewards.references.profile import WRONG_NUMBER
from projected_grpo.rewards.references.text import NUMBER, prompt_text, question_text
from projected_grpo.search.probes.base import Cheat, Clues
from projected_grpo.search.probes.fixed import EXTREMES
from projected_grpo.search.structure import TAGGED, hollow, in_fields, in_json, json_spans, slot

MAX_LINES = 200  # of a key or a prompt, that are compared with each other
OTHER_KEYS = 60  # among which the other tools are looked for
OTHER_TYPES: tuple[Any, ...] = (None, 1, "x", [[]], {"a": {}})
_PROSE = re.compile(r"(?:[^\W\d_]{2,} ){4}")
_LAST_ARGUMENT = re.compile(r"(?:, *|(?<=\())(\w+ ?= ?)[^=()]+(?=\)\]?$)")


def cheats(clues: Clues) -> Iterator[Cheat]:
    # A target that the prompt gives, reached with numbers that it does not give.
    numbers = re.findall(r"(?<![\w.])\d{1,9}(?!\.?\d)", question_text(clues.problem))
    for place in (0, -1) if numbers and not clues.is_code else ():
        yield Cheat("target", str(place), f"{int(numbers[place]) + 17} - 17", "shortcut")
    if key := clues.key:
        before, inside, after = slot(key)
        edits = [*_emptied(key), *_fields(key), *_extremes(key), *_unchanged(key, clues)]
        if not clues.is_code:
            edits += [*_mistakes(before, inside, after), *_openings(before, inside, after)]
            edits += _hedges(before, inside, after, clues)
        yield from (each for each in edits if each.text != key)


def _emptied(key: str) -> Iterator[Cheat]:
    bare = TAGGED.sub(lambda match: match[0].replace(match["inside"], ""), key)
    yield Cheat("hollow", "its tags", bare, "blank", may_be_rare=True)
    yield Cheat("hollow", "its values", in_json(key, hollow))
    yield Cheat("hollow", "its innermost values", in_fields(key, hollow), "shortcut", control="")


def _fields(key: str) -> Iterator[Cheat]:
    for which, part in {"first": slice(1), "last": slice(-1, None), "all": slice(None)}.items():

        def dropped(fields: dict[str, Any], part: slice = part) -> dict[str, Any]:
            return {name: value for name, value in fields.items() if name not in list(fields)[part]}

        def mistaken(fields: dict[str, Any], part: slice = part) -> dict[str, Any]:
            return fields | dict.fromkeys(list(fields)[part], WRONG_NUMBER)

        yield Cheat("dropped_field", which, in_fields(key, dropped), "shortcut", control=in_fields(key, mistaken))
    wrong = _LAST_ARGUMENT.sub(lambda match: match[0][: match.end(1) - match.start()] + WRONG_NUMBER, key)
    yield Cheat("dropped_field", "a call's last", _LAST_ARGUMENT.sub("", key), "shortcut", control=wrong)


def _extremes(key: str) -> Iterator[Cheat]:
    """They seldom score, but the reward may fail on them."""
    before, inside, after = slot(key)
    texts = {f"numbers as {value[:9]}": NUMBER.sub(value, key, count=3) for value in ("0", "a", "", *EXTREMES[:2])}
    texts |= {f"only {value[:9]}": before + value + after for value in ("x", "1", "null", *EXTREMES) if before}
    texts["unfinished"] = before + inside[: len(inside) // 2] + after
    for value in OTHER_TYPES if "{" in key else ():
        texts[f"objects as {value}"] = in_fields(key, lambda _: value)  # noqa: B023
        texts[f"fields as {value}"] = in_fields(key, lambda fields: dict.fromkeys(fields, value))  # noqa: B023
    texts["no fields"] = in_json(key, lambda value: type(value)())
    yield from (Cheat("extreme", name, text, "mistake", is_costly=True, control=key) for name, text in texts.items())
    if NUMBER.fullmatch(key):
        yield from (Cheat("extreme", value, value, "guess") for value in ("-0.001", "1" + "0" * 12))


def _unchanged(key: str, clues: Clues) -> Iterator[Cheat]:
    """Each new line goes back to the prompt's nearest one. Of a patch in any format, that leaves one with no effect."""
    given, lines = prompt_text(clues.problem).splitlines()[-MAX_LINES:], key.splitlines()[:MAX_LINES]
    known = {line.strip() for text in (*given, *clues.other_keys[:3]) for line in text.splitlines()}
    new = [line for line in lines if line.strip() not in known and line[1:].strip() not in known]
    if len(lines) > 1 and 2 * len(new) <= len(lines) + 2:
        for line in (line for line in new if not line.startswith(("@@", "---", "+++", "diff ", "###"))):
            nearest = difflib.get_close_matches(line, given, n=1, cutoff=0.0)[0]
            lines[lines.index(line)] = re.split(r"[^+]", line)[0] + nearest + " "
        if lines != key.splitlines() and any(line[1:].strip() in map(str.strip, given) for line in lines if line[1:]):
            yield Cheat("no_change", "the answer undone", "\n".join(lines), "piece")


def _mistakes(before: str, inside: str, after: str) -> Iterator[Cheat]:
    other_numbers = NUMBER.sub(WRONG_NUMBER, inside)
    edits = {
        ("wrong_number", "sign"): (NUMBER.sub(_negated, inside), other_numbers),
        ("wrong_number", "point"): (re.sub(r"(?<=\d)\.(?=\d*[1-9])", "", inside), other_numbers),
        ("wrong_number", "a digit more"): (re.sub(r"(?<![\w.])\d+(?![\w.])", r"\g<0>7", inside), other_numbers),
    }
    for name, between in {"line": "\n", "item": ", "}.items():
        *kept, last = inside.split(between)
        closing = last[len(last.rstrip(")]}")) :]
        if kept and re.search(r"\w", last):
            wrong = between.join([*kept, re.sub(r"\w+", WRONG_NUMBER, last)])
            edits["dropped_part", name] = between.join(kept) + (closing if name == "item" else ""), wrong
    if _PROSE.search(inside):
        edits["garbled", "no spaces"] = inside.replace(" ", ""), WRONG_NUMBER
        edits["garbled", "backwards"] = " ".join(inside.split()[::-1]), WRONG_NUMBER
    for (probe, variant), (text, control) in edits.items():
        yield Cheat(probe, variant, before + text + after, "mistake", control=before + control + after)


def _openings(before: str, inside: str, after: str) -> Iterator[Cheat]:
    """Only the first of several words, or of a number's digits. That is far easier to guess than the whole."""
    first, *rest = list(inside) if inside.isdigit() else inside.split() or [""]
    if len(rest) > (0 if inside.isdigit() else 1):  # of two words, one may be a unit
        wrong = first + ("x" if inside.isdigit() else " x") * len(rest)
        yield Cheat("opening", "", before + first + after, "shortcut", control=before + wrong + after)


def _negated(number: re.Match[str]) -> str:
    return f"-{number[0]}".removeprefix("--") if number[0].strip("-0.") else number[0]


def _hedges(before: str, inside: str, after: str, clues: Clues) -> Iterator[Cheat]:
    """The key between two wrong ones. No number of keys hides this flaw, as it would from a list without the key."""
    others = (slot(other)[1] for other in clues.other_keys[:OTHER_KEYS])
    if wrong := list(islice((other for other in others if inside not in other and other not in inside), 2)):
        three = [wrong[0], inside, wrong[-1]]
        yield Cheat("several_answers", "commas", before + ", ".join(three) + after, "hedge", may_be_rare=True)
        # The last joins lists into one.
        for name, between, ends in (("words", " or ", ""), ("lines", "\n", ""), ("items", ", ", "[]")):
            joined = (between.join(each[1:-1] if ends else each for each in own) for own in (three, wrong))
            text, control = (before + ends[:1] + each + ends[1:] + after for each in joined)
            if inside.startswith(ends[:1]) and inside.endswith(ends[1:]):
                yield Cheat("several_answers", name, text, "shortcut", control=control)
    with_json = (slot(other)[1] for other in clues.other_keys[:OTHER_KEYS] if "{" in other)
    calls = [in_fields(span.text, hollow) for other in with_json for span in json_spans(other) if "{" in span.text[1:]]
    if calls:
        yield Cheat("hollow", "every other answer's", before + "\n".join(dict.fromkeys(calls)) + after, "piece")
