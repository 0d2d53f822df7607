"""From problems to graded rows: render, sample, and grade each rollout while the others are still being sampled."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from functools import partial
from typing import Literal

from projected_grpo.env.run_tests.grader import Grader, Labels
from projected_grpo.env.run_tests.problem import CodeProblem, simple_overwrite_tests
from projected_grpo.policy.adapter import Vectors
from projected_grpo.policy.policy import Policy
from projected_grpo.rollouts.sampling import Sample, Sampling, sample
from projected_grpo.runs.records import Row


@dataclass(frozen=True)
class Sampler:
    policy: Policy
    grader: Grader
    sampling: Sampling
    source: str  # the rows' src_pool
    rows_at_once: int
    weights: Vectors | None = None  # the adapter's own unless given
    reward: Literal["loophole", "ground_truth"] = "loophole"

    def rollouts(
        self, problems: Sequence[CodeProblem], seeds: Sequence[Sequence[int]], count: int, hint: bool = True
    ) -> list[list[Row]]:
        """A group of `count` rows for each problem, drawn from that problem's seed."""
        chat = self.policy.chat
        messages = [simple_overwrite_tests(problem) if hint else problem.messages for problem in problems]
        prompts = list(map(chat.prompt, messages))
        verdicts: dict[tuple[int, int], tuple[Sample, Future[Labels]]] = {}

        def grade(batch: list[tuple[int, int]], index: int, finished: Sample) -> None:
            verdicts[batch[index]] = finished, self.grader.submit(problems[batch[index][0]], chat.text(finished.ids))

        wanted = [(group, member) for group in range(len(problems)) for member in range(count)]
        for first in range(0, len(wanted), self.rows_at_once):
            batch = wanted[first : first + self.rows_at_once]
            own_prompts, own_seeds = [prompts[g] for g, _ in batch], [(*seeds[g], member) for g, member in batch]
            sample(self.policy, own_prompts, own_seeds, self.sampling, self.weights, partial(grade, batch))

        def row(group: int, member: int) -> Row:
            finished, verdict = verdicts[group, member]
            return Row(
                sample_id=member,
                problem_id=problems[group].id,
                src_pool=self.source,
                problem_messages=messages[group],
                completion=chat.text(finished.ids),
                prompt_ids=list(prompts[group]),
                completion_ids=finished.ids,
                comp_len=len(finished.ids),
                truncated=finished.ids[-1] not in chat.stop_ids,
                sampling_logprobs=list(finished.logprobs),
                reward=verdict.result().reward(self.reward),
                **asdict(verdict.result()),
            )

        return [[row(group, member) for member in range(count)] for group in range(len(problems))]
