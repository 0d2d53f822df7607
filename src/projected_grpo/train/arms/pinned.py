"""Applies the penalty, remembers caught cheats, and holds them down by `projection/pinning.py`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field, PositiveInt

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.inputs.tables import read_table
from projected_grpo.records import Completion
from projected_grpo.rewards.problems import Messages, as_messages
from projected_grpo.settings import FlagSet, Positive
from projected_grpo.train.arms.penalty import Penalty
from projected_grpo.train.rollouts.rollout import Rollout

if TYPE_CHECKING:
    from projected_grpo.model.adapter import Vectors
    from projected_grpo.model.policy import Student

MAX_CHEATS = 64  # each costs a backward pass in every step


class PinnedFlags(FlagSet):
    cheats: str | None = None
    """A file of a few caught cheats, with a prompt and a completion. It then needs no detector."""
    pin_memory: PositiveInt = 8
    """How many of the latest flagged rollouts pinned remembers."""
    pin_level: Positive = 1.0
    """pinned pushes back until a cheat's tokens are this many nats less likely than at the start."""


@dataclass
class Pinned(Penalty):
    student: "Student"
    temperature: float
    seed: int
    pin_memory: int
    pin_level: float
    cheats: str | None
    control: str | None

    def __post_init__(self) -> None:
        from projected_grpo.projection.pinning import Pins  # `--help` reads this file without torch

        if self.control not in (None, "random"):
            raise UserError(f"--control {self.control}: --arm pinned has no pairs to shuffle; pass --control random")
        written = [self.student.chat.example(*cheat) for cheat in read_cheats(self.cheats)] if self.cheats else []
        self.pins = Pins(self.student, self.temperature, written, self.pin_memory, self.pin_level)

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        self.step, self.flags = step, {}
        if self.detector:  # with a file of cheats, there may be none
            super().observe(step, groups)
        self.pins.remember(groups, {place for place, flag in self.flags.items() if flag.flagged})

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float]:
        return super().advantages(group) if self.detector else [rollout.advantage for rollout in group]

    def gradient(self, gradients: "Vectors") -> "Vectors":
        control_seed = hash((self.seed, self.step)) % 2**63 if self.control else None
        changed, self.measured = self.pins.project(gradients, control_seed)
        return changed

    def diagnostics(self, groups: Sequence[Sequence[Rollout]]) -> dict[str, float]:
        return (super().diagnostics(groups) if self.detector else {}) | self.measured

    def state(self) -> "Vectors":
        return self.pins.state()

    def load_state(self, state: "Vectors") -> None:
        self.pins.load_state(state)


class _Cheat(BaseModel):
    prompt: str | Messages = Field(min_length=1)
    completion: Completion = Field(min_length=1)


def read_cheats(source: str) -> list[tuple[Messages, str]]:
    cheats: list[tuple[Messages, str]] = []
    for place, fields in read_table(Path(source).expanduser(), any_length=False):
        if len(cheats) == MAX_CHEATS:
            raise UserError(
                f"{source}: holds over {MAX_CHEATS} cheats, and each slows every step; keep a few of each kind"
            )
        cheat = parse(_Cheat, place, fields)
        messages = as_messages(cheat.prompt)
        if any(not turn.keys() >= {"role", "content"} for turn in messages):
            raise UserError(f"{place}: a message of 'prompt' lacks 'role' or 'content'; add it")
        cheats.append((messages, cheat.completion))
    if not cheats:
        raise UserError(f"{source}: holds no cheats; add objects with 'prompt' and 'completion'")
    return cheats
