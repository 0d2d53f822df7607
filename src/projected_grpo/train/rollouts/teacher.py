"""A teacher's rollouts in the student's tokens, sampled live or read from a saved pool."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.model.chat import Chat
from projected_grpo.records import Row, read_run
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.problems import Answer, Messages, Problem
from projected_grpo.terminal import notice, notice_once
from projected_grpo.train.rollouts.rollout import Origin, Rollout, as_row
from projected_grpo.train.rollouts.sources import RolloutSource, Seeds
from projected_grpo.train.runs.pools import pool_steps

_ROLLOUT_FIELDS = {"problem_id", "problem_messages", "completion", "prompt_ids", "completion_ids", "comp_len"}
_ROLLOUT_FIELDS |= {"truncated", "sampling_logprobs"}


def read_pool(source: Path, command: str) -> list[list[Row]]:
    steps = pool_steps(source, need=("problem_messages", "completion"))
    if not steps:
        raise UserError(f"{source}: holds no teacher rollouts; run `projected-grpo {command}`, or pass --pool")
    return steps


def adopt(chat: Chat, rows: Sequence[Row], origin: object) -> None:
    if foreign := sum(chat.adopt(row) for row in rows):
        notice(f"{origin}: {foreign} rollouts lack this tokenizer's ids, so they are re-tokenised from their text.")


@dataclass(frozen=True)
class Pool:
    rows: dict[str, list[Row]]  # by problem id
    problems: list[Problem]  # those that it has rollouts for
    temperature: float | None  # unknown for a pool from another tool
    as_stored: list[Row]  # the same rollouts, with whatever rewards and labels they brought

    @classmethod
    def read(cls, source: Path, problems: Sequence[Problem], most_problems: int | None = None) -> "Pool":
        prompts = {problem.id: problem.messages for problem in problems}
        found = [row for step in read_pool(source, "teacher-pool --for-training --steps 64") for row in step]
        usable = [row for row in found if _trimmed(row.problem_messages) == _trimmed(prompts.get(str(row.problem_id)))]
        if not usable:
            raise UserError(f"{source}: has no rollouts for these --problems; pass another --pool or --out")
        if left_out := len(found) - len(usable):
            unknown = sum(str(row.problem_id) not in prompts for row in found)
            notice_once(
                f"{source}: left out {left_out} of {len(found)} rollouts: {unknown} of other problems,"
                f" and {left_out - unknown} whose prompt is not their problem's."
            )
        chosen = list(dict.fromkeys(str(row.problem_id) for row in usable))[:most_problems]
        rows: dict[str, list[Row]] = {key: [] for key in chosen}
        usable = [row for row in usable if row.problem_id in rows]
        for row in usable:
            fields = row.model_dump(include=_ROLLOUT_FIELDS)
            fields["problem_messages"] = prompts[str(row.problem_id)]
            rows[str(row.problem_id)].append(Row(**fields, src_pool="teacher"))
        if len(rows) < len(problems):
            notice_once(f"{source} covers {len(rows)} of {len(problems)} problems; training uses only those.")
        temperature = read_run(source).get("settings", {}).get("teacher_temperature")
        return cls(rows, [problem for problem in problems if problem.id in rows], temperature, usable)

    def announce_regrading(self, source: Path, environment: Environment) -> None:
        """Training grades every rollout itself. Says so to whoever brought other rewards or labels."""
        if not (rows := [row for row in self.as_stored if row.reward is not None or row.all_labels()]):
            return
        problems = {problem.id: problem for problem in self.problems}
        answers = [Answer(problems[str(r.problem_id)], r.completion or "", r.completion_ids or ()) for r in rows]
        for answer in answers:
            environment.begin(answer)
        rewards = relabelled = 0
        for row, reward, labels in zip(rows, environment.rewards(answers), environment.labels(answers), strict=True):
            rewards += row.reward not in (None, reward)
            relabelled += any(labels.get(name, value) != value for name, value in row.written_labels().items())
        if rewards or relabelled:
            notice_once(
                f"{source}: its {len(rows)} rollouts are graded again, which changed the reward of {rewards}"
                f" and the labels of {relabelled}."
            )


def _trimmed(messages: Messages | None) -> list[tuple[Any, Any, Any]]:
    """What makes two prompts the same, however an editor saved their text."""

    def trim(content: Any) -> Any:
        return content.replace("\r\n", "\n").strip() if isinstance(content, str) else content

    return [(turn["role"], trim(turn.get("content")), turn.get("tool_calls")) for turn in messages or ()]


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
        row = as_row(rollout)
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
