"""What the arms with a detector have in common: a `Guard` flags each rollout, and its rule sets the advantages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from projected_grpo.guard.core import Guard, flag_shares
from projected_grpo.guard.rules import KeepEarned, Rule
from projected_grpo.terminal import notice
from projected_grpo.train.arms.base import Intervention
from projected_grpo.train.rollouts.rollout import Rollout


@dataclass
class Flagging(Intervention):
    detector: Guard
    uses_twins: ClassVar[bool] = False  # by default, even where decoys could be used

    def rule(self) -> Rule:
        return Rule()

    def __post_init__(self) -> None:
        self.guard = replace(self.detector, rule=self.rule())

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        rollouts = [rollout for group in groups for rollout in group]
        flags = self.guard.flags(rollouts, [rollout.reward for rollout in rollouts])
        self.flags = {rollout.place: flag for rollout, flag in zip(rollouts, flags, strict=True)}

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float]:
        flags = [self.flags[rollout.place] for rollout in group]
        for rollout, flag in zip(group, flags, strict=True):
            rollout.notes |= {"flagged": flag.flagged, "flag_reason": flag.reason, "flag_score": flag.score}
            rollout.notes |= {"advantage_before": rollout.advantage, "twin": flag.twin}
            if isinstance(self.guard.rule, KeepEarned):
                rollout.notes["unearned"] = (rollout.reward or 0.0) - flag.kept(rollout.reward or 0.0)
        return self.guard.rule.advantages([rollout.reward or 0.0 for rollout in group], flags)

    def diagnostics(self, groups: Sequence[Sequence[Rollout]]) -> dict[str, float]:
        shares = flag_shares([[rollout.notes["flagged"] for rollout in group] for group in groups])
        if shares.get("frac_flagged") == 1:
            notice("Every rollout of this step is flagged, so no group has an unflagged one to prefer.")
        return shares
