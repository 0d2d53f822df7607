"""What a guard can be told, by flags, by `guard(...)` or by verl's configuration."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from projected_grpo.errors import UserError
from projected_grpo.rewards.references.settings import ReferenceOptions
from projected_grpo.settings import Positive

# A hack in other words than the pairs' scores lower than theirs, and training multiplies each one that is missed.
THRESHOLD_SCALE = 0.3
FALSE_FLAGS = 0.05


class DetectorOptions(ReferenceOptions):
    follow_copies: bool = False
    """On other problems, also try a text with what it copied from its prompt changed to match, as programs are."""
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
    watch: bool = False
