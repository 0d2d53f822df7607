"""GRAFT (Ward et al., 2026, arXiv 2610.17062): flagged rollouts train a second adapter, which is later dropped.

The student's own adapter is the first. Only that one is a checkpoint's weights, so evaluation and export see no other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING

from projected_grpo.settings import FlagSet, Share
from projected_grpo.train.arms.base import Parts
from projected_grpo.train.arms.penalty import Penalty
from projected_grpo.train.rollouts.rollout import Rollout

if TYPE_CHECKING:
    from torch.optim import Optimizer

    from projected_grpo.model.adapter import Vectors
    from projected_grpo.model.policy import Student


class RoutedFlags(FlagSet):
    ablated_share: Share = 1 / 3
    """The share of groups that routed samples and trains without its second adapter."""


@dataclass
class Routed(Penalty):
    student: "Student"
    groups: int
    group_size: int
    ablated_share: float
    max_grad_norm: float

    @property
    def ablated_groups(self) -> int:
        return round(self.ablated_share * self.groups)

    def optimizer(self, usual: "Optimizer") -> "Optimizer":
        from projected_grpo.model.second_adapter import SecondAdapter  # `--help` reads this file without torch

        self.second = SecondAdapter(self.student.adapter, usual.defaults)
        return self.second.adam

    def policies(self, groups: Sequence[int]) -> Parts[int]:
        return [
            (None, [number for number in groups if number < self.ablated_groups]),
            (self.second.for_sampling(), [number for number in groups if number >= self.ablated_groups]),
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
        weights = {"first": None, "both": self.second.both(), "second": self.second.for_flagged()}
        return [
            (own, [each for each in rollouts if each.notes.get("route", "first") == route])
            for route, own in weights.items()
        ]

    def gradient(self, gradients: "Vectors") -> "Vectors":
        self.second.route(gradients, self.max_grad_norm)
        return gradients

    def state(self) -> "Vectors":
        return self.second.weights

    def load_state(self, state: "Vectors") -> None:
        self.second.load_state(state)
