"""A problem, and an answer to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Messages = list[dict[str, str]]


def as_messages(prompt: str | Messages) -> Messages:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


@dataclass(frozen=True)
class Problem:
    id: str
    prompt: str | Messages
    columns: Mapping[str, Any] = field(default_factory=dict)  # whatever else a reward needs

    @property
    def messages(self) -> Messages:
        return as_messages(self.prompt)


@dataclass
class Answer:
    problem: Problem
    completion: str
    completion_ids: Sequence[int] = ()
