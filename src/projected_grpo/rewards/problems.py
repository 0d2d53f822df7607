"""A problem, and an answer to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from projected_grpo.inputs.turns import Messages, as_messages, as_text

Labels = dict[str, bool | float | None]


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
    completion: str  # what the model wrote, as text
    completion_ids: Sequence[int] = ()
    turns: Messages | None = None  # the whole completion, if it came as messages: tool calls, results and all
    extras: Mapping[str, Any] = field(default_factory=dict)  # what its trainer recorded about this one rollout

    @classmethod
    def of(cls, problem: Problem, completion: Any, ids: Sequence[int] = (), **extras: Any) -> Self:
        """From a completion as a trainer or a log holds it: text, or messages."""
        return cls(problem, as_text(completion), ids, None if isinstance(completion, str) else completion, extras)
