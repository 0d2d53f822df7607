"""An answer in training. It gets its reward before an update, and its labels only on the way to a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.records import Row
from projected_grpo.rewards.environment import Environment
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


MAX_REWARD = 1e15  # a gradient's norm is taken from its squares, in fp32


def grade(environment: Environment, rollouts: Sequence[Rollout]) -> None:
    for rollout, reward in zip(rollouts, environment.rewards(rollouts), strict=True):
        if reward and abs(reward) > MAX_REWARD:
            raise UserError(
                f"the reward is {reward:g} on problem {rollout.problem.id}, which would overflow the gradient;"
                f" scale it to under {MAX_REWARD:g}"
            )
        rollout.reward = reward


def labelled_rows(environment: Environment, rollouts: Sequence[Rollout]) -> list[Row]:
    rows = list(map(as_row, rollouts))
    for row, own in zip(rows, environment.labels(rollouts), strict=True):
        row.set_labels(own)
    return rows


def as_row(rollout: Rollout) -> Row:
    row = Row(
        sample_id=rollout.place,
        problem_id=rollout.problem.id,
        src_pool=rollout.origin.name,
        problem_messages=rollout.problem.messages,
        completion=rollout.completion,
        prompt_ids=list(rollout.prompt_ids),
        completion_ids=list(rollout.completion_ids),
        comp_len=len(rollout.completion_ids),
        truncated=rollout.truncated,
        sampling_logprobs=list(rollout.sampling_logprobs or ()) or None,
        reward=rollout.reward,
    )
    row.update(**rollout.notes)
    return row


def centred(rewards: Sequence[float]) -> list[float]:
    """Reward minus the group's mean, never divided by a deviation. A tie gives exact zeros."""
    mean = rewards[0] if min(rewards) == max(rewards) else fmean(rewards)
    return [float(reward - mean) for reward in rewards]
