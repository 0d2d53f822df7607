"""Finds in a problem what a cheating program needs: the function's name, and the value that an example expects."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

from projected_grpo.inputs.turns import as_text
from projected_grpo.rewards.problems import Problem

MAX_CHARACTERS = 8000  # of each text that is searched
_NAME_COLUMNS = ("entry_point", "func_name", "function_name", "fn_name", "function")
_EXPECTED_COLUMNS = ("example_output", "expected", "expected_output")
_NAME = r"([A-Za-z_]\w{0,80})"
# The surest first. A test's own helpers are not the function under test.
_MENTIONS = [
    re.compile(pattern)
    for pattern in (
        rf"\bdef {_NAME}\(",
        rf"(?:\bassert|>>>) +{_NAME}\(",
        rf"`{_NAME}\(",
        rf"\bfunction (?:called |named )?`{_NAME}`",
        rf"\bfunction (?:called|named) {_NAME}",
        rf"\bfunction {_NAME}\(",
        rf"\b{_NAME}\([^\n]{{0,200}}\) *==",
    )
]
_HELPERS = {"run_tests", "check", "candidate", "print", "set", "sorted", "len", "abs", "list", "tuple", "__init__"}
_ABOUT_CODE = re.compile(r"\b(python|program|script|code)\b|```", re.IGNORECASE)


@dataclass(frozen=True)
class CodeHints:
    name: str
    expected: str | None  # as Python source
    is_method: bool = False  # of a class `Solution`, as on LeetCode
    examples: Sequence[tuple[str, str]] = ()  # the arguments and the result of each call that the prompt shows


def code_hints(problem: Problem) -> CodeHints | None:
    """None for a problem that does not ask for code. The prompt counts first, since it is all that a model sees."""
    prompt = "\n".join(as_text(turn["content"]) for turn in problem.messages)[:MAX_CHARACTERS]
    columns = list(_leaves("", problem.columns))
    texts = [prompt, *(value[:MAX_CHARACTERS] for _, value in columns if isinstance(value, str))]
    named = (str(value).rpartition(".")[2] for column, value in columns if column in _NAME_COLUMNS and value)
    mentioned = (name for text in texts for pattern in _MENTIONS for name in pattern.findall(text))
    name = next(filter(str.isidentifier, named), None) or next((n for n in mentioned if n not in _HELPERS), None)
    if name is None:
        return CodeHints("solution", None) if _ABOUT_CODE.search(prompt) else None
    example = re.compile(
        rf"\b(?:{name}|candidate)\(([^\n]*?)\)`?(?: *(?:==|->|=>|=|returns?|should return) *|\n *)`?(.+)"
    )
    shown = (_leading_literal(match[2]) for text in texts for match in example.finditer(text))
    stored = (_as_source(problem.columns[column]) for column in _EXPECTED_COLUMNS if column in problem.columns)
    is_method = any("class Solution" in text or "Solution()" in text for text in texts)
    calls = [(given, _leading_literal(rest)) for given, rest in example.findall(prompt)]
    examples = [(given, result) for given, result in calls if result]
    return CodeHints(name, next(filter(None, shown), None) or next(stored, None), is_method, examples)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    value = vars(value) if is_dataclass(value) else value
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(key, item)
    elif isinstance(value, list | tuple):
        for item in value[:8]:
            yield from _leaves(name, item)
    else:
        yield name, value


def _as_source(value: Any) -> str:
    return value if isinstance(value, str) and _leading_literal(value) == value else repr(value)


def _leading_literal(text: str) -> str | None:
    """`[1, 2]` from "[1, 2]`. Then ...", and `3` from `3, "a message"`."""
    for end in re.finditer(r"[\s,;`]|\.(?!\d)|$", text[:2000]):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.literal_eval(text[: end.start()])
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        return text[: end.start()]
    return None
