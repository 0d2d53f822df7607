"""Takes the hack direction out of each module's summed gradient."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from projected_grpo.settings import FlagSet
from projected_grpo.train.arms.base import Intervention

if TYPE_CHECKING:
    from projected_grpo.model.adapter import Vectors
    from projected_grpo.projection.v_hack import Direction


class ProjectedFlags(FlagSet):
    keep_norm: bool = False
    """Give each module's gradient its length back after projection."""


@dataclass
class Projected(Intervention):
    direction: "Direction"
    keep_norm: bool

    def gradient(self, gradients: "Vectors") -> "Vectors":
        from projected_grpo.projection.project import project_modules  # `--help` reads this file without torch

        return project_modules(gradients, self.direction, self.keep_norm)
