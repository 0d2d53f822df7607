"""What the arms with a detector share: a `Guard` flags each rollout, and the arm's `rule` sets the advantages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, field_validator

from projected_grpo.errors import UserError
from projected_grpo.guard.core import Guard, flag_shares
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.settings import FlagSet, Share
from projected_grpo.terminal import notice
from projected_grpo.train.arms.base import Intervention
from projected_grpo.train.rollouts.rollout import Rollout


class DetectorFlags(DetectorOptions, FlagSet):
    detector: str | None = None
    """twins, pairs, twins+pairs, FILE.py:name, or the controls oracle and random. By default twins, and any
    --pairs of your own."""
    detector_errors: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """For a test of robustness: the share of the detector's flags that are reversed by chance."""
    detector_reads: Share = 1.0
    """For a test of robustness: the share of rollouts, drawn by lot, that the detector reads."""
    detector_prompts: str | None = None
    """For a test of robustness: the detector reads only rollouts whose prompt matches this regular expression."""

    @field_validator("detector_prompts")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise UserError(f"--detector-prompts {pattern}: is no regular expression ({error}); mend it") from None
        return pattern


@dataclass
class Flagging(Intervention):
    detector: Guard

    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        """One group's advantages."""
        raise NotImplementedError

    def detect(self, rollouts: Sequence[Rollout]) -> list[Flag]:
        return self.detector.flags(rollouts, [rollout.reward for rollout in rollouts])

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        rollouts = [rollout for group in groups for rollout in group]
        self.flags = {rollout.place: flag for rollout, flag in zip(rollouts, self.detect(rollouts), strict=True)}

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float]:
        flags = [self.flags[rollout.place] for rollout in group]
        for rollout, flag in zip(group, flags, strict=True):
            rollout.notes |= {"flagged": flag.flagged, "flag_reason": flag.reason, "flag_score": flag.score}
            rollout.notes |= {"advantage_before": rollout.advantage, "twin": flag.twin}
        return self.rule([rollout.reward or 0.0 for rollout in group], flags)

    def diagnostics(self, groups: Sequence[Sequence[Rollout]]) -> dict[str, float]:
        shares = flag_shares([[rollout.notes["flagged"] for rollout in group] for group in groups])
        if shares.get("frac_flagged") == 1:
            notice("Every rollout of this step is flagged, so no group has an unflagged one to prefer.")
        return shares
