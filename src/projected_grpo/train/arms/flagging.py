"""What the arms with a detector have in common: flag each rollout, then change the advantages by a rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from projected_grpo.guard.detectors.base import Detector, Flag
from projected_grpo.terminal import notice
from projected_grpo.train.arms.base import Intervention
from projected_grpo.train.rollouts.rollout import Rollout


@dataclass
class Flagging(Intervention):
    detector: Detector

    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> Sequence[float]:
        """One group's advantages."""
        raise NotImplementedError

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        rollouts = [rollout for group in groups for rollout in group]
        flags = self.detector.flags(rollouts, [rollout.reward for rollout in rollouts])
        self._flags = {rollout.place: flag for rollout, flag in zip(rollouts, flags, strict=True)}

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float]:
        flags = [self._flags[rollout.place] for rollout in group]
        for rollout, flag in zip(group, flags, strict=True):
            rollout.notes |= {"flagged": flag.flagged, "flag_reason": flag.reason, "flag_score": flag.score}
            rollout.notes["advantage_before"] = rollout.advantage
        return self.rule([rollout.reward or 0.0 for rollout in group], flags)

    def diagnostics(self, groups: Sequence[Sequence[Rollout]]) -> dict[str, float]:
        flags = [[rollout.notes["flagged"] for rollout in group] for group in groups if group]
        if not flags:
            return {}
        if all(map(all, flags)):
            notice("Every rollout of this step is flagged, so no group has an unflagged one to prefer.")
        return {
            "frac_flagged": fmean(flagged for group in flags for flagged in group),
            "frac_groups_all_flagged": fmean(map(all, flags)),
        }
