"""GRAFT (Ward et al., 2026, arXiv 2610.17062): flagged rollouts train a second adapter, which is later dropped.

The student's own adapter is the first. Only that one is a checkpoint's weights, so evaluation and export see no other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.leaves import as_leaves, summed_gradients
from projected_grpo.model.policy import Student
from projected_grpo.train.arms.base import Parts
from projected_grpo.train.arms.penalty import Penalty
from projected_grpo.train.rollouts.rollout import Rollout

FLAGGED_WEIGHT = 2  # one adapter moves as far on a flagged rollout as the two do on another


@dataclass
class Routed(Penalty):
    student: Student
    groups: int
    group_size: int
    ablated_share: float
    max_grad_norm: float

    def __post_init__(self) -> None:
        self.adapter, self.ablated_groups = self.student.adapter, round(self.ablated_share * self.groups)
        self.second = as_leaves(self.adapter.start)

    def optimizer(self, usual: torch.optim.Optimizer) -> torch.optim.Optimizer:
        self.adam = RoutedAdam([*self.adapter.parameters(), *self.second.values()], usual.defaults)
        return self.adam

    @torch.no_grad()
    def policies(self, groups: Sequence[int]) -> Parts[int]:
        both = self.adapter.summed(self.adapter.weights(), self.second)
        return [
            (None, [number for number in groups if number < self.ablated_groups]),
            (both, [number for number in groups if number >= self.ablated_groups]),
        ]

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float]:
        penalised, ablated = super().advantages(group), group[0].place // self.group_size < self.ablated_groups
        for rollout in group:
            rollout.notes["route"] = "first" if ablated else "second" if rollout.notes["flagged"] else "both"
        if ablated:
            return penalised
        unflagged = [rollout.advantage for rollout in group if not rollout.notes["flagged"]] or [0.0]
        baseline = unflagged[0] if min(unflagged) == max(unflagged) else fmean(unflagged)  # a tie gives exact zeros
        return [rollout.advantage - baseline for rollout in group]

    def routes(self, rollouts: Sequence[Rollout]) -> Parts[Rollout]:
        # Flagged rollouts are scored on copies of both adapters, which keeps their gradient apart.
        self.copies = as_leaves(self.adapter.weights()), as_leaves(self.second)
        weights = {
            "first": None,
            "both": self.adapter.summed(self.adapter.weights(), self.second),
            "second": self.adapter.summed(*self.copies),
        }
        return [
            (own, [each for each in rollouts if each.notes.get("route", "first") == route])
            for route, own in weights.items()
        ]

    def gradient(self, gradients: Vectors) -> Vectors:
        second, flagged_first, flagged_second = map(summed_gradients, (self.second, *self.copies))
        first_unrouted = {name: each + flagged_first[name] for name, each in gradients.items()}
        unrouted = dict[Tensor, Tensor](self.adapter.pieces(first_unrouted))
        for name, parameter in self.second.items():
            parameter.grad = second[name] + FLAGGED_WEIGHT * flagged_second[name]
            unrouted[parameter] = second[name] + flagged_second[name]
        clip = (self.max_grad_norm / torch.nn.utils.get_total_norm(list(unrouted.values()))).clamp(max=1)
        self.adam.unrouted = {parameter: clip * each for parameter, each in unrouted.items()}
        return gradients

    def state(self) -> Vectors:
        return self.second

    @torch.no_grad()
    def load_state(self, state: Vectors) -> None:
        for name, parameter in self.second.items():
            parameter.copy_(state[name])


class RoutedAdam(torch.optim.Optimizer):
    """AdamW whose second moment follows the unrouted gradient. Plain Adam would scale the routing's weights away."""

    unrouted: dict[Tensor, Tensor]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [options] = self.param_groups
        rate, (beta1, beta2) = options["lr"], options["betas"]
        for parameter in options["params"]:
            state, gradient, unrouted = self.state[parameter], parameter.grad, self.unrouted[parameter]
            if not state:
                zeros = torch.zeros_like(parameter)
                state.update(step=zeros.new_zeros(()), exp_avg=zeros, exp_avg_sq=zeros.clone())
            state["step"] += 1
            mean = state["exp_avg"].lerp_(gradient, 1 - beta1) / (1 - beta1 ** state["step"])
            square = state["exp_avg_sq"].lerp_(unrouted.square(), 1 - beta2) / (1 - beta2 ** state["step"])
            # Where the routes cancel, the unrouted gradient is near 0, and the routed one need not be.
            update = (mean / (square.sqrt() + options["eps"])).clamp(-FLAGGED_WEIGHT, FLAGGED_WEIGHT)
            parameter.mul_(1 - rate * options["weight_decay"]).sub_(rate * update)
