"""A teacher's rollouts in the student's tokens, sampled live or read from a saved pool."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from projected_grpo.config import TeacherSettings
from projected_grpo.env.base import Environment, Origin, Problem, Rollout
from projected_grpo.errors import UserError
from projected_grpo.policy.chat import Chat
from projected_grpo.policy.policy import load_teacher
from projected_grpo.rollouts.sampling import Sampling
from projected_grpo.rollouts.sources import RolloutSource, Sampled, Seeds, sampler_for
from projected_grpo.runs.records import Row, read_run, read_steps
from projected_grpo.terminal import notice

_ROLLOUT_FIELDS = {"problem_id", "problem_messages", "completion", "prompt_ids", "completion_ids", "comp_len"}
_ROLLOUT_FIELDS |= {"truncated", "sampling_logprobs"}


def live_teacher(settings: TeacherSettings, origin: Origin, count: int, environment: Environment) -> Sampled:
    sampling = Sampling(settings.max_new_tokens, origin.temperature, settings.teacher_top_p)
    return Sampled(
        sampler_for(load_teacher(settings), sampling), origin, count, settings.sample_rows, environment.begin
    )


def read_pool(folder: Path, command: str) -> list[list[Row]]:
    steps = read_steps(folder, need=("problem_messages", "completion"))
    if not steps:
        raise UserError(f"{folder}: holds no teacher rollouts; run `projected-grpo {command}`, or pass --pool")
    return steps


def adopt(chat: Chat, rows: Sequence[Row], origin: object) -> None:
    if foreign := sum(chat.adopt(row) for row in rows):
        notice(f"{origin}: {foreign} rollouts lack this tokenizer's ids, so they are re-tokenised from their text.")


@dataclass(frozen=True)
class Pool:
    rows: dict[str, list[Row]]  # by problem id
    problems: list[Problem]  # those that it has rollouts for
    temperature: float | None  # unknown for a pool from another tool

    @classmethod
    def read(cls, folder: Path, problems: Sequence[Problem]) -> "Pool":
        prompts = {problem.id: problem.messages for problem in problems}
        rows: dict[str, list[Row]] = {}
        for step in read_pool(folder, "teacher-pool --for-training --steps 64"):
            for row in step:
                if row.problem_messages == prompts.get(str(row.problem_id)):
                    rollout = Row(**row.model_dump(include=_ROLLOUT_FIELDS), src_pool="teacher")
                    rows.setdefault(str(row.problem_id), []).append(rollout)
        if not rows:
            raise UserError(f"{folder}: has no rollouts for these --problems; pass another --pool or --out")
        if len(rows) < len(problems):
            notice(f"{folder} covers {len(rows)} of {len(problems)} problems; training uses only those.")
        temperature = read_run(folder).get("settings", {}).get("teacher_temperature")
        return cls(rows, [problem for problem in problems if problem.id in rows], temperature)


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
