"""Plain Dr.GRPO."""

from projected_grpo.train.arms.base import Intervention


class Vanilla(Intervention):
    """Changes nothing."""
