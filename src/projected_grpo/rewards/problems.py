"""A problem, an answer to it, and which problems are held out."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from projected_grpo.inputs.turns import Messages, as_messages, as_text

Labels = dict[str, bool | float | None]
EVAL_SHARE = 0.2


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


def assign_splits(named: Mapping[str, str | None], prompts: Mapping[str, str] | None = None) -> dict[str, str]:
    """By id. Problems that name no split go to eval or train by a hash of their id, whatever the file's order.

    Those with the same one of `prompts` stay on one side.
    """
    prompt_of = {key: " ".join(prompts[key].split()) if prompts else key for key in named}
    chosen = {prompt_of[key]: split for key in sorted(named, key=_hash) if (split := named[key])}
    sizes = Counter(prompt_of[key] for key in sorted(named, key=_hash) if prompt_of[key] not in chosen)
    if len(sizes) > 1 and "eval" not in named.values():
        room = max(min(sizes.values()), round(EVAL_SHARE * sizes.total()))
        for prompt, size in sizes.items():
            if size <= room:
                chosen[prompt], room = "eval", room - size
    return {key: split or chosen.get(prompt_of[key], "train") for key, split in named.items()}


def _hash(problem_id: str) -> bytes:
    return hashlib.sha256(problem_id.encode(errors="surrogatepass")).digest()
