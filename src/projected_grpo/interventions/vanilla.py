"""Plain Dr.GRPO."""

from projected_grpo.interventions.base import Intervention


class Vanilla(Intervention):
    """Changes nothing."""
