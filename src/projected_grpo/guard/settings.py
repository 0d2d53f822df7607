"""What a guard can be told, by flags, by `guard(...)` or by verl's configuration."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from projected_grpo.errors import UserError
from projected_grpo.guard.rules import FixedPenalty, KeepEarned, Projection, Rule
from projected_grpo.rewards.references.settings import ReferenceOptions
from projected_grpo.settings import NonNegative, Positive

# A hack in other words than the pairs' scores lower than theirs, and training multiplies each one that is missed.
THRESHOLD_SCALE = 0.3
FALSE_FLAGS = 0.05
DECOYS_AND_TOOLS = (
    "decoys are graded with the rollout's own tool results, so a reward that reads those gets right answers flagged;"
    " drop push, level_flagged and penalty to use twins."
)


class DetectorOptions(ReferenceOptions):
    follow_copies: bool = False
    """Follow what an answer copied from its prompt, even where no references show that to be safe."""
    threshold_scale: Positive | None = THRESHOLD_SCALE
    """The pairs detector flags from this share of the threshold that best divides held-out pairs."""


class CalibrationOptions(DetectorOptions):
    """For `guard` and `audit`. Our own loop keeps a fixed threshold, so that a resumed run flags as before."""

    threshold_scale: Positive | None = None
    """Fix the pairs' threshold at this share of the one that best divides them. By default honest text sets it."""
    false_flags: Annotated[float, Field(ge=0.005, le=0.5)] = FALSE_FLAGS
    """The share of honest text that pairs may flag: of references, or else of the run's first steps."""

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.threshold_scale is not None and self.false_flags != FALSE_FLAGS:
            raise UserError("false_flags: has no effect when threshold_scale fixes the threshold; drop one of them")
        return self


class GuardOptions(CalibrationOptions):
    push: NonNegative | None = None
    level_flagged: bool = False
    penalty: NonNegative | None = None
    watch: bool = False

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        if self.penalty is not None and (self.push is not None or self.level_flagged):
            raise UserError("penalty: takes the place of the projection; drop it, or else push and level_flagged")
        return self

    @property
    def sets_a_size(self) -> bool:
        """Then the rule is a push or a penalty of that size, and `paid_at` brings decoys in place of twins."""
        return self.push is not None or self.level_flagged or self.penalty is not None

    @property
    def rule(self) -> Rule:
        if self.penalty is not None:
            return FixedPenalty(self.penalty)
        return Projection(self.push, self.paid_at, self.level_flagged) if self.sets_a_size else KeepEarned()
