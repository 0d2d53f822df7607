"""Drops the single tokens whose terms push toward the hack direction."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.model.chat import Example
from projected_grpo.model.policy import Student
from projected_grpo.projection.token_scores import score_fields, threshold, tokens_to_drop
from projected_grpo.projection.v_hack import Direction
from projected_grpo.records import read_rows, step_path
from projected_grpo.train.arms.base import Intervention
from projected_grpo.train.rollouts.rollout import Rollout
from projected_grpo.train.runs.layout import GRPO


@dataclass
class TokenProjected(Intervention):
    student: Student
    direction: Direction
    tau_percentile: float
    out: Path
    drop_like: str | None
    temperature: float
    score_temperature: float | None

    def __post_init__(self) -> None:
        self.tau = threshold(
            self.student, self.direction, self.tau_percentile, self.score_temperature or self.temperature
        )

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        self.share = self._share_to_drop(step)
        self.everyone = [rollout for group in groups for rollout in group]

    def dropped_tokens(self, rollouts: Sequence[Rollout]) -> list[list[bool]]:
        examples = [Example.of(each, self.score_temperature or each.origin.temperature) for each in rollouts]
        fields = score_fields(self.student, self.direction, examples)
        for rollout, own in zip(rollouts, fields, strict=True):
            rollout.notes |= own
        scores, advantages = [own["token_scores"] for own in fields], [each.advantage for each in rollouts]
        dropped, tau = tokens_to_drop(scores, advantages, self.tau, self.share)
        for rollout in self.everyone:
            rollout.notes["tau"] = tau
        return dropped

    def _share_to_drop(self, step: int) -> float | None:
        if not self.drop_like:
            return None
        path = step_path(self.out / GRPO / self.drop_like, step)
        if not path.exists():
            raise UserError(f"{path}: is missing; train the run that --drop-like names to as many --steps first")
        return read_rows(path)[0].frac_tokens_dropped or 0.0
