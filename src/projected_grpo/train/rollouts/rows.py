"""Rollouts get their rewards before an update, and their labels only afterwards, on the way to a file."""

import math
from collections.abc import Sequence

from projected_grpo.errors import UserError
from projected_grpo.records import Row
from projected_grpo.rewards.environment import Environment
from projected_grpo.train.rollouts.rollout import Rollout


def grade(environment: Environment, rollouts: Sequence[Rollout]) -> None:
    rewards = environment.rewards(rollouts)
    _check_count(environment, "rewards", rewards, rollouts)
    for rollout, reward in zip(rollouts, rewards, strict=True):
        rollout.reward = None if reward is None or math.isnan(reward) else float(reward)


def labelled_rows(environment: Environment, rollouts: Sequence[Rollout]) -> list[Row]:
    rows, labels = list(map(_row, rollouts)), environment.labels(rollouts)
    _check_count(environment, "labels", labels, rollouts)
    for row, own in zip(rows, labels, strict=True):
        row.set_labels(own)
    return rows


def _row(rollout: Rollout) -> Row:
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
        token_dropped=rollout.dropped,
    )
    row.update(**rollout.notes)
    return row


def _check_count(environment: Environment, method: str, values: Sequence[object], rollouts: Sequence[Rollout]) -> None:
    if len(values) != len(rollouts):
        found = f"{len(values)} values for {len(rollouts)} answers"
        raise UserError(f"{type(environment).__name__}.{method}: returned {found}; return one for each")
