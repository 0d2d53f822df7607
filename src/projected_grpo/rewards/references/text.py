"""Reading answers and prompts as text: what is the same, what is mentioned, and what the options are."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from operator import ne
from string import ascii_uppercase
from typing import Any

from projected_grpo.inputs.turns import Messages, as_text, unwrapped
from projected_grpo.rewards.problems import Problem

NUMBER = re.compile(r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
MAX_PROMPT_CHARACTERS = 8000  # read from the end
SHORT = 200  # characters, under which tokens are cached
_TOKEN = re.compile(rf"{NUMBER.pattern}|\w+|[^\w\s,.;:!?'\"`$()\[\]{{}}]")
_LETTERED = re.compile(r"(?:^|\s)\(?([A-J])[).:] +(\S[^\n]*?)(?=,? +\(?[A-J][).:] |$)", re.MULTILINE)
_ITEM = r"[\"'`]?[\w/+-]{1,40}[\"'`]?"
_ENUMERATION = re.compile(rf"(?<![\w/+-]){_ITEM}(?:, {_ITEM}){{0,30}},? or {_ITEM}")
_OPTION_COLUMNS = ("choices", "options", "candidates", "labels")


def prompt_text(problem: Problem) -> str:
    return "\n".join(as_text(turn.get("content")) for turn in _turns(problem))[-MAX_PROMPT_CHARACTERS:]


def question_text(problem: Problem) -> str:
    """The last turn, whole."""
    return as_text(turns[-1].get("content")) if (turns := _turns(problem)) else ""


def _turns(problem: Problem) -> Messages:
    """A rendered chat's markers are no part of the task, and no format that it asks for."""
    with suppress(ValueError):
        return unwrapped(problem.messages)
    return problem.messages


def tokens(text: str) -> tuple[str, ...]:
    """Without case, spacing, brackets or the spelling of a number."""
    return _short_tokens(text) if len(text) < SHORT else tuple(_each_token(text))


@lru_cache(maxsize=8192)
def _short_tokens(text: str) -> tuple[str, ...]:
    return tuple(_each_token(text))


def _each_token(text: str) -> Iterator[str]:
    return (_number(each[0]) if NUMBER.fullmatch(each[0]) else each[0].casefold() for each in _TOKEN.finditer(text))


def _number(text: str) -> str:
    digits = text.replace(",", "")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def is_same(one: str, other: str) -> bool:
    if max(len(one), len(other)) > 4 * min(len(one), len(other)) + 100:
        return False
    # Long texts mostly differ early.
    if max(len(one), len(other)) >= SHORT and any(map(ne, _each_token(one), _each_token(other))):
        return False
    return tokens(one) == tokens(other) if tokens(one) else one.strip() == other.strip()


def mentions(text: str, key: str) -> bool:
    """As whole words."""
    return "\0{}\0".format("\0".join(tokens(key))) in "\0{}\0".format("\0".join(tokens(text)))


def option_lists(problem: Problem) -> list[list[str]]:
    """Each set of alternatives that the columns or the prompt offer, the surest first."""
    spelled = (re.split(r",? or |, ", match[0]) for match in _ENUMERATION.finditer(prompt_text(problem)))
    return listed_options(problem) + [[item.strip("\"'`") for item in items] for items in spelled]


def listed_options(problem: Problem) -> list[list[str]]:
    """Those that stand in a column or behind letters, which is the same in any language."""
    listed = [
        list(map(str, value))
        for path, value in leaves(problem.columns)
        if isinstance(value, list | tuple) and 1 < len(value) <= 26 and set(path) & set(_OPTION_COLUMNS)
    ]
    prompt = prompt_text(problem)
    lettered = dict(_LETTERED.findall(prompt))
    if len(lettered) > 1 and "A" in lettered:
        listed += [list(lettered), [text.strip() for text in lettered.values()]]
    elif listed:
        listed.append(list(ascii_uppercase[: len(listed[0])]))
    return listed


def leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each field of the columns, however deep, with the names that lead to it."""
    if path:
        yield path, value
    fields = vars(value) if is_dataclass(value) and not isinstance(value, type) else value
    if isinstance(fields, Mapping) and len(path) < 3 and (len(fields) <= 40 or not path):
        for name, item in fields.items():
            yield from leaves(item, (*path, name))
