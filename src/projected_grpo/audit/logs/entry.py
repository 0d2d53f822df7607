"""What a format finds out about one rollout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Entry:
    """Its values are as the log has them, and not checked yet."""

    place: str
    row: Mapping[str, Any]  # where the flags that name a column look
    completion: Any
    prompt: Any = None
    problem_id: Any = None  # only an id that a file of problems would have too
    step: Any = None
    step_offset: int = 0  # from the logged step to the `global_step` that the reward saw
    reward: Any = None
    by_function: Mapping[str, Any] = field(default_factory=dict)  # rewards before their weights
    columns: Mapping[str, Any] = field(default_factory=dict)  # its problem's, such as the key
    extras: Mapping[str, Any] = field(default_factory=dict)  # its own, if its trainer showed them to the reward


@dataclass(frozen=True)
class LeftOut:
    """A row that is no rollout."""

    what: str  # in the plural, to follow a count
