"""`guard` in our own loop: a rollout keeps only the pay that depends on the truth."""

from typing import ClassVar

import torch

from projected_grpo.guard.rules import KeepEarned, Rule
from projected_grpo.model.adapter import Vectors
from projected_grpo.train.arms.flagging import Flagging


class Guarded(Flagging):
    uses_twins: ClassVar[bool] = True

    def rule(self) -> Rule:
        return KeepEarned()

    def state(self) -> Vectors:
        learned = self.guard.twins.state() if self.guard.twins else {}
        return {name: torch.tensor(pays, dtype=torch.float64) for name, pays in learned.items()}

    def load_state(self, state: Vectors) -> None:
        if self.guard.twins:
            self.guard.twins.learned = {name: (float(pays[0]), float(pays[1])) for name, pays in state.items()}
