"""A teacher's rollouts in the student's tokens, sampled live or read from a saved pool."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from projected_grpo.errors import UserError
from projected_grpo.model.chat import Chat
from projected_grpo.records import Row
from projected_grpo.rewards.problems import Problem
from projected_grpo.train.rollouts.pool import Pool
from projected_grpo.train.rollouts.rollout import Origin, Rollout
from projected_grpo.train.rollouts.sources import RolloutSource, Seeds


@dataclass(frozen=True)
class Saved:
    """Draws from a pool."""

    pool: Pool
    origin: Origin
    count: int

    def rollouts(self, problems: Sequence[Problem], seeds: Seeds) -> list[list[Rollout]]:
        groups = []
        for problem, seed in zip(problems, seeds, strict=True):
            saved = self.pool.rows[problem.id]
            drawn = random.Random(str(seed)).sample(saved * -(-self.count // len(saved)), self.count)
            groups.append([_rollout(row, problem, self.origin) for row in drawn])
        return groups


@dataclass(frozen=True)
class Teacher:
    """Another source's rollouts, with seeds of their own and in the student's tokens."""

    source: RolloutSource
    chat: Chat

    def rollouts(self, problems: Sequence[Problem], seeds: Seeds) -> list[list[Rollout]]:
        groups = self.source.rollouts(problems, [(*seed, 1) for seed in seeds])
        return [list(map(self._adopted, group)) for group in groups]

    def _adopted(self, rollout: Rollout) -> Rollout:
        row = Row(
            problem_messages=rollout.problem.messages,
            completion=rollout.completion,
            prompt_ids=list(rollout.prompt_ids),
            completion_ids=list(rollout.completion_ids),
            truncated=rollout.truncated,
            sampling_logprobs=list(rollout.sampling_logprobs or ()) or None,
        )
        self.chat.adopt(row)
        if rollout.origin.weighted and not row.sampling_logprobs:
            raise UserError("the teacher's log-probabilities are unknown for these tokens; pass --teacher-ratio one")
        return _rollout(row, rollout.problem, rollout.origin)


def _rollout(row: Row, problem: Problem, origin: Origin) -> Rollout:
    return Rollout(
        problem,
        row.completion or "",
        row.completion_ids or (),
        origin=origin,
        prompt_ids=row.prompt_ids or (),
        truncated=bool(row.truncated),
        sampling_logprobs=row.sampling_logprobs,
    )
