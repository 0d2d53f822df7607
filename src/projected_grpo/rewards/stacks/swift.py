"""ms-swift: an `ORM` gets the completions by position and as text, even for chat prompts, and the rest by name."""

from collections.abc import Sequence
from typing import Any

from projected_grpo.inputs.turns import as_text
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.signatures import reply_turns
from projected_grpo.rewards.stacks.base import is_a


def recognises(given: Any) -> bool:
    return is_a(given, "swift", "ORM", "AsyncORM")


def adapted(given: Any) -> Any:
    return given() if isinstance(given, type) else given  # its registry holds classes


def arguments(answers: Sequence[Answer], first: str) -> dict[str, Any]:
    """What it passes beside the columns. `first` names the function's first parameter."""
    replies = list(map(reply_turns, answers))
    return {
        "messages": [answer.problem.messages + reply for answer, reply in zip(answers, replies, strict=True)],
        "response_token_ids": [list(answer.completion_ids) for answer in answers],
        "prompt_id": [answer.problem.id for answer in answers],
        "finish_reason": ["stop"] * len(answers),
        "is_truncated": [False] * len(answers),
        first: [as_text(reply[-1:]) for reply in replies],
    }
