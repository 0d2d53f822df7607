"""The text of what other trainers hand over: a string, or messages whose content may be a list of parts."""

from collections.abc import Mapping, Sequence
from typing import Any

from projected_grpo.env.base import Messages


def as_text(value: Any) -> str:
    """Of messages, what the model wrote: a tool's reply is not its answer."""
    if isinstance(value, list | tuple):
        turns = [part for part in value if not isinstance(part, Mapping) or part.get("role") in (None, "assistant")]
        return "\n".join(filter(None, map(as_text, turns)))
    if isinstance(value, Mapping):
        return as_text(value.get("content") or value.get("text"))
    return "" if value is None else str(value)


def text_turns(messages: Sequence[Any]) -> Messages:
    return [
        {"role": str(turn.get("role", "user")) if isinstance(turn, Mapping) else "user", "content": as_text(turn)}
        for turn in messages
    ]
