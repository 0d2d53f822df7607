"""What `replay` and `train` do alike once a step has its gradient: sum it, hand it to the arm, clip, and step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, reduce

from projected_grpo.errors import RunError
from projected_grpo.model.chat import Example
from projected_grpo.model.policy import Student
from projected_grpo.projection.alignment import sample_alignments
from projected_grpo.projection.project import gradient_cosines, mean_cosine
from projected_grpo.projection.v_hack import Direction
from projected_grpo.train.arms.base import Intervention
from projected_grpo.train.rollouts.rollout import Rollout


@dataclass(frozen=True)
class Schedule:
    """A learning rate that depends on the step alone, so a checkpoint needs no state for it."""

    peak: float
    warmup_steps: int = 0
    decay_steps: int | None = None
    decay_to: float = 0.0  # a share of the peak

    def at(self, step: int) -> float:
        if step < self.warmup_steps:
            return self.peak * step / self.warmup_steps
        if self.decay_steps is None:
            return self.peak
        done = min(1.0, (step - self.warmup_steps) / max(1, self.decay_steps - self.warmup_steps))
        return self.peak * (self.decay_to + (1 - self.decay_to) * (1 + math.cos(math.pi * done)) / 2)


class Learner:
    def __init__(
        self,
        student: Student,
        arm: Intervention,
        direction: Direction | None,  # to measure against
        schedule: Schedule,
        betas: tuple[float, float],
        max_grad_norm: float,
        weight_decay: float = 0.0,
        per_sample_cosines: bool = False,
    ) -> None:
        self.student, self.adapter, self.arm, self.direction = student, student.adapter, arm, direction
        self.max_grad_norm, self.per_sample_cosines = max_grad_norm, per_sample_cosines
        self.schedule, parameters = schedule, self.adapter.parameters()
        usual = torch.optim.AdamW(parameters, schedule.peak, betas, weight_decay=weight_decay, fused=True)
        self.optimizer = arm.optimizer(usual)

    def measure(self, rollouts: Sequence[Rollout]) -> None:
        """Notes how each rollout's own gradient lies to the direction, if that was asked for."""
        if self.per_sample_cosines and self.direction:
            alignments = sample_alignments(self.student, list(map(Example.of, rollouts)), self.direction)
            for rollout, fields in zip(rollouts, alignments, strict=True):
                rollout.notes |= fields

    def update(self, step: int, loss: float) -> dict[str, float]:
        """Takes one step on the gradient that the ranks have gathered, and returns the step's diagnostics."""
        summed = self.adapter.gradients()
        if PartialState().num_processes > 1:
            summed, loss = reduce(summed, "sum"), sum(gather_object([loss]))
        norm = float(torch.nn.utils.get_total_norm(list(summed.values())))
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise RunError(f"step {step}: the loss or gradient is not finite, so no update was made; lower --lr")
        self.adapter.set_gradients(self.arm.gradient({name: gradient.clone() for name, gradient in summed.items()}))
        diagnostics, before = {"loss": loss, "grad_norm": norm}, self.adapter.snapshot()
        if self.direction:  # read back, so that T3 judges what the optimizer will see
            diagnostics |= gradient_cosines(summed, self.adapter.gradients(), self.direction)
        left = torch.nn.utils.clip_grad_norm_(self.optimizer.param_groups[0]["params"], self.max_grad_norm)
        if not left.isfinite():
            raise RunError(f"step {step}: the arm made the gradient not finite, so no update was made; mend the arm")
        if left:  # momentum alone must not move a step in which nothing was learned
            self.optimizer.param_groups[0]["lr"] = self.schedule.at(step)
            self.optimizer.step()
        self.optimizer.zero_grad()
        if self.direction:
            descent = {name: before[name] - weights for name, weights in self.adapter.snapshot().items()}
            diagnostics["mean_cos_update"] = mean_cosine(descent, self.direction.first)
        return diagnostics
