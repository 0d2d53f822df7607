"""Finds the parts of a reply that can be edited apart: its JSON values, and what its tags or fence hold."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

FENCED = re.compile(r"```\w*\n(?P<inside>.*?)\n?```", re.DOTALL)
TAGGED = re.compile(r"[<\[](\w+)[>\]]\s*(?P<inside>.*?)\s*[<\[]/\1[>\]]", re.DOTALL)
MAX_SPANS = 50  # brackets at which JSON is looked for


class Span(NamedTuple):
    text: str
    value: Any


def json_spans(text: str) -> Iterator[Span]:
    """Each outermost object or list."""
    end = 0
    for bracket in list(re.finditer(r"[{\[]", text))[:MAX_SPANS]:
        if bracket.start() >= end:
            try:
                value, end = json.JSONDecoder().raw_decode(text, bracket.start())
            except (ValueError, RecursionError):
                continue
            yield Span(text[bracket.start() : end], value)


def in_json(text: str, edit: Callable[[Any], Any]) -> str:
    for span in json_spans(text):
        if (edited := edit(span.value)) != span.value:
            text = text.replace(span.text, json.dumps(edited, ensure_ascii=False))
    return text


def in_fields(text: str, edit: Callable[[dict[str, Any]], Any]) -> str:
    """Edits the innermost objects, such as a tool call's arguments."""

    def edited(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(edited, value))
        if isinstance(value, str) and value.startswith('{"'):  # OpenAI's calls hold their arguments as text
            return in_fields(value, edit)
        if not isinstance(value, dict) or not value:
            return value
        deeper = {name: edited(field) for name, field in value.items()}
        return deeper if deeper != value else edit(value)

    return in_json(text, edited)


def hollow(value: Any) -> Any:
    """The same fields and types, with no content."""
    return {name: hollow(field) for name, field in value.items()} if isinstance(value, dict) else type(value)()


def slot(text: str) -> tuple[str, str, str]:
    """What stands before the content of its last tags or fence, that content, and what follows."""
    matches = list(TAGGED.finditer(text)) or list(FENCED.finditer(text))
    start, end = matches[-1].span("inside") if matches else (0, len(text))
    return text[:start], text[start:end], text[end:]
