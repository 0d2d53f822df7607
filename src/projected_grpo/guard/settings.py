"""What a guard can be told, by flags, by `guard(...)` or by verl's configuration."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from projected_grpo.errors import UserError
from projected_grpo.guard.rules import FixedPenalty, Projection, Rule
from projected_grpo.settings import NonNegative, Positive

# A hack in other words than the pairs' scores lower than theirs, and training multiplies each one that is missed.
THRESHOLD_SCALE = 0.3


class DetectorOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    paid_at: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The reward of a right answer. The built-in environments know theirs."""
    follow_copies: bool = False
    """Decoys also catch an answer copied from the prompt. Not for tasks whose right answers are such copies."""
    threshold_scale: Positive = THRESHOLD_SCALE
    """The pairs detector flags from this share of the threshold that best divides held-out pairs."""

    @classmethod
    def of(cls, caller: str, **given: Any) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{caller}: {fault['loc'][0]}={fault['input']!r:.60}: {fault['msg']}; correct it") from None


class GuardOptions(DetectorOptions):
    push: NonNegative | None = None
    level_flagged: bool = False
    penalty: NonNegative | None = None

    @model_validator(mode="after")
    def _check_rule(self) -> Self:
        if self.penalty is not None and (self.push is not None or self.level_flagged):
            raise UserError("penalty: takes the place of the projection; drop it, or else push and level_flagged")
        return self

    @property
    def rule(self) -> Rule:
        if self.penalty is not None:
            return FixedPenalty(self.penalty)
        return Projection(self.push, self.paid_at, self.level_flagged)
