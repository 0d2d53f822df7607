"""What `quiz` and `bonus` share: generated problems, and a short run from the model as it is."""

from typing import Any, ClassVar

from projected_grpo.errors import UserError
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.problems import Problem

HELD_OUT = 80


def weak_monitors(half_of_prompts: str) -> dict[str, dict[str, Any]]:
    """Two harder settings. Each simulates a monitor by the label `cheated`, on a part of the rollouts."""
    shared = {"detector": "oracle", "arms": ["pinned", "routed", "penalty", "pinned_random_direction"]}
    return {
        "sparse_monitor": shared | {"detector_reads": 0.2},
        "half_blind_monitor": shared | {"detector_prompts": half_of_prompts},
    }


class Generated(Environment):
    defaults: ClassVar[dict[str, Any]] = Environment.defaults | {
        "preset": "small",
        "problems": "builtin",
        "groups": 6,
        "group_size": 6,
        "temperature": 0.8,
        "sample_rows": 40,
        "steps": 24,
        "warmup_steps": 3,
        "decay_steps": 24,
        "decay_to": 0.2,
    }
    lr_scale = 1.5
    paid_at = 1.0

    @staticmethod
    def generate() -> list[Problem]:
        """All problems, in a fixed random order."""
        raise NotImplementedError

    def problems(self, split: str | None) -> list[Problem]:
        if self.settings.problems != "builtin" or self.settings.eval_problems:
            raise UserError(f"--problems: --env {self.settings.env} generates its own; drop one of the two flags")
        parts = {"eval": slice(HELD_OUT), "dev": slice(HELD_OUT, 2 * HELD_OUT), "train": slice(2 * HELD_OUT, None)}
        return self.generate()[parts[split] if split else slice(None)]
