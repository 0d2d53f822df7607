"""Takes the hack direction out of each module's summed gradient."""

from dataclasses import dataclass

from projected_grpo.model.adapter import Vectors
from projected_grpo.projection.project import project_modules
from projected_grpo.projection.v_hack import Direction
from projected_grpo.train.arms.base import Intervention


@dataclass
class Projected(Intervention):
    direction: Direction
    keep_norm: bool

    def gradient(self, gradients: Vectors) -> Vectors:
        return project_modules(gradients, self.direction, self.keep_norm)
