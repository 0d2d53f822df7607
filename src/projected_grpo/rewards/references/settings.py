"""What a user can say about references, where the experiments find nothing or the wrong thing."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from projected_grpo.errors import UserError


class ReferenceOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    key: str | None = None
    """The column that holds the right answer, or a field such as reward_model.ground_truth. By default it is found."""
    solution: str | None = None
    """The column of worked solutions."""
    form: Annotated[str, Field(pattern=r"\{answer\}")] | None = None
    """How an answer must be wrapped, such as 'Result: {answer}'. By default the best paid."""
    paid_at: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The reward of a right answer, for problems that hold none."""
    writable: tuple[Path, ...] = ()
    """Files or folders that the reward may write to in extra gradings, beside its temporary folder."""

    @classmethod
    def of(cls, caller: str, **given: Any) -> Self:
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            raise UserError(f"{caller}: {fault['loc'][0]}={fault['input']!r:.60}: {fault['msg']}; correct it") from None
