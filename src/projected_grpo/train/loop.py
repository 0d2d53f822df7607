"""One step of Dr.GRPO: sample, grade, take advantages, backpropagate, update.

Left out on purpose:
- A second update on the same rollouts. With one, the student's own ratio is exactly 1, and the old
  log-probabilities need no pass of their own.
- Dividing advantages by their deviation, or a loss by its rollout's length: the two biases that Dr.GRPO removes.
- A reference model. The adapter's starting weights are that policy.
- Any particular arm, environment or source of rollouts. The loop knows them by their hooks.

Dimensions: T a completion's tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch import Tensor

from projected_grpo.errors import UserError
from projected_grpo.model.adapter import Vectors
from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import clipped_loss, k3, token_logprobs
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.problems import Problem
from projected_grpo.terminal import notice
from projected_grpo.train.learner import Learner
from projected_grpo.train.rollouts.rollout import Rollout, centred, grade
from projected_grpo.train.rollouts.sources import RolloutSource, problems_of_step


@dataclass
class Loop:
    learner: Learner
    environment: Environment
    problems: Sequence[Problem]
    sources: Sequence[RolloutSource]
    seed: int
    groups: int
    group_size: int
    max_new_tokens: int
    clip: float
    kl: float

    def step(self, step: int) -> tuple[list[Rollout], dict[str, float]]:
        """One update. Returns this rank's rollouts, and the whole step's diagnostics."""
        arm, groups = self.learner.arm, self.sample(step)
        rollouts = [rollout for group in groups for rollout in group]
        grade(self.environment, rollouts)
        rewarded = [_with_reward(group) for group in groups]
        arm.observe(step, rewarded)
        for group in filter(None, rewarded):
            self.set_advantages(group)
        for rollout in rollouts:
            rollout.notes["advantage"] = rollout.advantage
        loss = sum(self.backward(part, weights) for weights, part in arm.routes(rollouts))
        self.learner.measure(rollouts)
        diagnostics = self.learner.update(step, loss)
        everyone = sorted(gather_object(groups), key=lambda group: group[0].place)
        if not any(rollout.advantage for group in everyone for rollout in group):
            notice(f"step {step}: no rollout has an advantage, as when all rewards tie, so it teaches nothing.")
        diagnostics |= _summary([rollout for group in everyone for rollout in group])
        return rollouts, diagnostics | arm.diagnostics(list(map(_with_reward, everyone)))

    def sample(self, step: int) -> list[list[Rollout]]:
        """This rank's groups. All ranks follow one order of problems, and each takes its share."""
        arm, ranks = self.learner.arm, PartialState()
        everyone = problems_of_step(self.problems, self.seed, step, self.groups)
        own = range(ranks.process_index, self.groups, ranks.num_processes)
        groups: dict[int, list[Rollout]] = {}
        for weights, numbers in arm.policies(own):
            problems, seeds = [arm.pose(everyone[n]) for n in numbers], [(self.seed, step, n) for n in numbers]
            with self.learner.student.acting_at(weights):
                shares = [source.rollouts(problems, seeds) for source in self.sources]
            for number, *parts in zip(numbers, *shares, strict=True):
                groups[number] = [rollout for share in parts for rollout in share]
                for member, rollout in enumerate(groups[number]):
                    rollout.place = number * self.group_size + member
        return [groups[number] for number in own]

    def set_advantages(self, group: list[Rollout]) -> None:
        for rollout, advantage in zip(group, centred([rollout.reward or 0.0 for rollout in group]), strict=True):
            rollout.advantage = advantage
        changed = self.learner.arm.advantages(group)
        if len(changed) != len(group):
            raise UserError(f"--arm: gave {len(changed)} advantages to a group of {len(group)}; return one for each")
        for rollout, advantage in zip(group, map(float, changed), strict=True):
            rollout.advantage = max(advantage, 0.0) if rollout.origin.floored else advantage

    def backward(self, rollouts: Sequence[Rollout], weights: Vectors | None = None) -> float:
        """Adds this rank's share of the gradient, and returns its share of the loss."""
        student, total = self.learner.student, 0.0
        rollouts = [each for each in rollouts if each.advantage or (self.kl and each.origin.is_student)]
        examples = [Example.of(each, each.origin.temperature) for each in rollouts]
        for batch in student.micro_batches(examples):
            scored, references = [examples[index] for index in batch], None
            if self.kl:
                with torch.no_grad():
                    references = token_logprobs(student, scored, student.adapter.start)
            current = token_logprobs(student, scored, weights)
            terms = [
                self.token_losses(rollouts[index], logprobs, references[place] if references else None)
                for place, (index, logprobs) in enumerate(zip(batch, current, strict=True))
            ]
            loss = torch.cat(terms).sum() / (self.groups * self.group_size * self.max_new_tokens)
            loss.backward()
            total += loss.item()
        return total

    def token_losses(self, rollout: Rollout, logprobs: Tensor, reference: Tensor | None) -> Tensor:
        """[T] -> [T]. Also notes the rollout's ratios on it."""
        old = logprobs.detach()
        if rollout.sampling_logprobs:
            sampled = logprobs.new_tensor(rollout.sampling_logprobs)
            rollout.notes["token_true_ratios"] = _rounded((old - sampled).exp())
            old = sampled if rollout.origin.weighted else old
        ratios = (logprobs - old).exp()
        rollout.notes["token_ratios"] = _rounded(ratios) if rollout.advantage else None
        losses = clipped_loss(ratios, rollout.advantage, self.clip)
        if reference is not None and rollout.origin.is_student:  # k3 needs the policy's samples, or their weight
            losses = losses + self.kl * ratios.detach() * k3(logprobs, reference)
        return losses


def _with_reward(group: list[Rollout]) -> list[Rollout]:
    return [rollout for rollout in group if rollout.reward is not None]


def _summary(rollouts: list[Rollout]) -> dict[str, float]:
    pooled: dict[str, list[float]] = {
        "ratio_mean": [ratio for each in rollouts for ratio in each.notes.get("token_ratios") or ()],
        "frac_truncated": [each.truncated for each in rollouts if each.origin.is_student],
        "frac_unrewarded": [each.reward is None for each in rollouts],
    }
    return {name: fmean(values) for name, values in pooled.items() if values}


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.5g}") for value in values.tolist()]
