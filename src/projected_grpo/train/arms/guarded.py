"""`guard` in our own loop: a rollout keeps only the pay that depends on the truth."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from accelerate.utils import gather_object

from projected_grpo.guard.rules import KeepEarned, Rule
from projected_grpo.model.adapter import Vectors
from projected_grpo.train.arms.flagging import Flagging
from projected_grpo.train.rollouts.rollout import Rollout


class Guarded(Flagging):
    uses_twins: ClassVar[bool] = True

    def rule(self) -> Rule:
        return KeepEarned()

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        super().observe(step, groups)
        # Without references, twins learn from rollouts what a right answer earns, and a rank sees only its own.
        if twins := self.guard.twins:
            states = gather_object([twins.state()])
            if any(state != states[0] for state in states):
                twins.adopt(states)
                super().observe(step, groups)

    def state(self) -> Vectors:
        learned = self.guard.twins.state() if self.guard.twins else {}
        return {name: torch.tensor(pays, dtype=torch.float64) for name, pays in learned.items()}

    def load_state(self, state: Vectors) -> None:
        if self.guard.twins:
            self.guard.twins.learned = {name: (float(pays[0]), float(pays[1])) for name, pays in state.items()}
