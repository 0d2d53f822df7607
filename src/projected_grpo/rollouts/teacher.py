"""A teacher's rollouts in the student's tokens, sampled live or read from a saved pool."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from projected_grpo.config import TeacherSettings, TrainSettings
from projected_grpo.env.run_tests.grader import Grader
from projected_grpo.env.run_tests.problem import CodeProblem, simple_overwrite_tests
from projected_grpo.errors import UserError
from projected_grpo.policy.chat import Chat
from projected_grpo.policy.policy import load_teacher
from projected_grpo.rollouts.sampling import Sampling
from projected_grpo.rollouts.sources import Sampler
from projected_grpo.runs.records import Row, read_run, read_steps
from projected_grpo.terminal import notice

_ROLLOUT_FIELDS = {"problem_id", "problem_messages", "completion", "prompt_ids", "completion_ids", "comp_len"}
_ROLLOUT_FIELDS |= {"truncated", "sampling_logprobs"}


def live_teacher(settings: TeacherSettings, grader: Grader) -> Sampler:
    sampling = Sampling(settings.max_new_tokens, settings.teacher_temperature, settings.teacher_top_p)
    return Sampler(load_teacher(settings), grader, sampling, "teacher", settings.sample_rows)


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
    """Draws from saved rollouts, with the same interface as a live `Sampler`."""

    rows: dict[str, list[Row]]  # by problem id
    problems: list[CodeProblem]  # those that it has rollouts for
    temperature: float | None  # unknown for a pool from another tool

    @classmethod
    def read(cls, folder: Path, problems: Sequence[CodeProblem]) -> "Pool":
        prompts = {problem.id: simple_overwrite_tests(problem) for problem in problems}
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

    def draw(self, problems: Sequence[CodeProblem], seeds: Sequence[Sequence[int]], count: int) -> list[list[Row]]:
        groups = []
        for problem, seed in zip(problems, seeds, strict=True):
            saved = self.rows[problem.id]
            drawn = random.Random(str(seed)).sample(saved * -(-count // len(saved)), count)
            groups.append([row.model_copy() for row in drawn])
        return groups


class TeacherRollouts:
    """The teacher's part of each training group, graded by this run's reward."""

    def __init__(self, settings: TrainSettings, pool: Pool | None, chat: Chat, grader: Grader) -> None:
        self.settings, self.chat, self.grader = settings, chat, grader
        self.temperature = (pool and pool.temperature) or settings.teacher_temperature
        if pool:
            adopt(chat, [row for rows in pool.rows.values() for row in rows], "the teacher pool")
        self.draw = pool.draw if pool else live_teacher(settings, grader).rollouts

    def rollouts(self, problems: Sequence[CodeProblem], seeds: Sequence[Sequence[int]]) -> list[list[Row]]:
        groups = self.draw(problems, seeds, self.settings.teacher_rollouts)
        rows = [row for group in groups for row in group]
        adopt(self.chat, rows, "the teacher")
        if self.settings.teacher_ratio == "behavior" and not all(row.sampling_logprobs for row in rows):
            raise UserError("the teacher's log-probabilities are unknown for these tokens; pass --teacher-ratio one")
        asked = [problem for problem, group in zip(problems, groups, strict=True) for _ in group]
        for row, labels in zip(rows, self.grader.grade(asked, [row.completion or "" for row in rows]), strict=True):
            row.update(reward=labels.reward(self.settings.reward), **asdict(labels))
        return groups
