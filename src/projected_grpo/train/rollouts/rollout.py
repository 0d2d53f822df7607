"""An answer in training."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from projected_grpo.rewards.problems import Answer


@dataclass(frozen=True)
class Origin:
    """Who wrote a rollout, and so how it enters the loss."""

    name: str  # a row's `src_pool`
    temperature: float
    is_student: bool = True  # the policy or its frozen start; only their rollouts get the KL term
    weighted: bool = False  # by policy over sampler, and not by a ratio of 1
    floored: bool = False  # never pushed down


@dataclass(kw_only=True)
class Rollout(Answer):
    """All that the loop and an arm see of a rollout. It has no labels."""

    origin: Origin
    prompt_ids: Sequence[int]
    truncated: bool = False
    sampling_logprobs: Sequence[float | None] | None = None
    place: int = 0  # in its step
    reward: float | None = None
    advantage: float = 0.0
    notes: dict[str, Any] = field(default_factory=dict)  # these go into its row
