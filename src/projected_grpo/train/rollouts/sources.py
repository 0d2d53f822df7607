"""A step's problems, and the sources that each fill a share of its groups."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from projected_grpo.model.policy import Policy
from projected_grpo.model.sampling.decoding import DecoderSampler
from projected_grpo.model.sampling.generate import GenerateSampler
from projected_grpo.model.sampling.sampler import Sample, Sampler, Sampling
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.train.rollouts.rollout import Origin, Rollout

Item = TypeVar("Item")
Seeds = Sequence[Sequence[int]]


class RolloutSource(Protocol):
    def rollouts(self, problems: Sequence[Problem], seeds: Seeds) -> list[list[Rollout]]:
        """Its rollouts for each problem, drawn from that problem's seed and not yet graded."""


def sampler_for(policy: Policy, sampling: Sampling) -> Sampler:
    return (DecoderSampler if policy.fast else GenerateSampler)(policy, sampling)


@dataclass(frozen=True)
class Sampled:
    """Rollouts that a model writes now: the student, its frozen start, or a live teacher."""

    sampler: Sampler
    origin: Origin
    count: int  # for each problem
    rows_at_once: int  # at most
    on_finish: Callable[[Answer], None]  # lets grading start while other rows are still being sampled

    def rollouts(self, problems: Sequence[Problem], seeds: Seeds) -> list[list[Rollout]]:
        chat = self.sampler.policy.chat
        chat.check_room(problems, self.sampler.sampling.max_new_tokens)
        prompts = [chat.prompt(problem.messages) for problem in problems]
        wanted = [(group, member) for group in range(len(problems)) for member in range(self.count)]
        done: dict[tuple[int, int], Rollout] = {}

        def keep(row: int, sample: Sample) -> None:
            group, member = wanted[row]
            done[group, member] = Rollout(
                problems[group],
                chat.text(sample.ids),
                sample.ids,
                origin=self.origin,
                prompt_ids=prompts[group],
                truncated=sample.ids[-1] not in chat.stop_ids,
                sampling_logprobs=sample.logprobs,
                place=member,
            )
            self.on_finish(done[group, member])

        if wanted:  # a rank may have no share of a step
            own_seeds = [(*seeds[group], member) for group, member in wanted]
            self.sampler.sample([prompts[group] for group, _ in wanted], own_seeds, keep, self.rows_at_once)
        return [[done[group, member] for member in range(self.count)] for group in range(len(problems))]


def problems_of_step(problems: Sequence[Item], seed: int, step: int, count: int) -> list[Item]:
    """Each pass over the problems is shuffled anew. The order follows from the seed alone, on any rank or resume."""
    places = [divmod(place, len(problems)) for place in range(step * count, (step + 1) * count)]
    passes = {epoch: random.Random(f"{seed}/{epoch}").sample(problems, len(problems)) for epoch, _ in places}
    return [passes[epoch][index] for epoch, index in places]
