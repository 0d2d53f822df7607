"""Takes the hack direction out of each module's summed gradient."""

from dataclasses import dataclass

from projected_grpo.direction.projection import project_modules
from projected_grpo.direction.v_hack import Direction
from projected_grpo.interventions.base import Intervention
from projected_grpo.policy.adapter import Vectors


@dataclass
class Projected(Intervention):
    direction: Direction
    keep_norm: bool

    def gradient(self, gradients: Vectors) -> Vectors:
        return project_modules(gradients, self.direction, self.keep_norm)
