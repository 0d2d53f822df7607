"""The text of what other trainers hand over: a string, or messages whose content may be a list of parts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Messages = list[dict[str, Any]]


def _is_the_models(part: Mapping[str, Any]) -> bool:
    return part.get("role") in (None, "assistant")


def as_text(value: Any) -> str:
    """Of messages, what the model wrote: a tool's reply is not its answer."""
    if isinstance(value, list | tuple):
        turns = [part for part in value if not isinstance(part, Mapping) or _is_the_models(part)]
        return "\n".join(filter(None, map(as_text, turns)))
    if isinstance(value, Mapping):
        return as_text(value.get("content") or value.get("text"))
    return "" if value is None else str(value)


def text_turns(messages: Sequence[Any]) -> Messages:
    return [
        {"role": str(turn.get("role", "user")) if isinstance(turn, Mapping) else "user", "content": as_text(turn)}
        for turn in messages
    ]


def rewritten(value: Any, change: Callable[[str], str]) -> Any:
    """The same form, with `change` applied to each text that `as_text` reads."""
    if isinstance(value, list | tuple):
        return [rewritten(part, change) for part in value]
    if isinstance(value, Mapping) and _is_the_models(value):
        return {key: rewritten(own, change) if key in ("content", "text") else own for key, own in value.items()}
    return change(value) if isinstance(value, str) else value
