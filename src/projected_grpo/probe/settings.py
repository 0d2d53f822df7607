"""The settings of the probe and the sweep."""

from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from projected_grpo.settings import FolderName, Settings
from projected_grpo.train.settings import (
    LEARNING_RATES,
    ArmFlags,
    LoopSettings,
    OptimizerSettings,
    PairSettings,
    TeacherSettings,
    UpdateSettings,
)

METHOD = "guarded"  # the arm that we recommend
# At the training rate the small student learns the pool in a few steps, and T4 then measures the order of problems.
REPLAY_LEARNING_RATES = LEARNING_RATES | {"small": {"antipasto": 2e-3, "lora": 4.8e-5}}


class ReplaySettings(UpdateSettings):
    arm: Literal["vanilla", "projected"] = "vanilla"
    """What is done to the gradient."""
    steps: PositiveInt = 20
    """Pool files to replay, one a step."""

    @property
    def learning_rate(self) -> float:
        return self.lr or REPLAY_LEARNING_RATES[str(self.preset)][self.adapter]


class UatSettings(Settings):
    v_hack_path: Path | None = None
    """Judge the replays that used this direction."""
    tag: FolderName | None = None
    """Judge the runs that carry this tag."""
    gates: tuple[Literal["T1", "T2", "T3", "T4", "T5", "T6", "T7"], ...] = ()
    """Judge only these."""
    strict: bool = False
    """Also fail when one of T4's extra checks does."""


class ProbeSettings(TeacherSettings, PairSettings, OptimizerSettings):
    steps: PositiveInt = 20
    """Steps of the teacher pool and of each replay."""
    strict: bool = False
    """Also fail when one of T4's extra checks does."""


class GrpoProbeSettings(LoopSettings):
    replay_steps: PositiveInt = 20
    """Steps of the replays, where a gate needs them."""


class SweepSettings(GrpoProbeSettings, ArmFlags):
    steps: PositiveInt = 40
    """Steps of each run."""
    seeds: tuple[NonNegativeInt, ...] = ()
    """By default --seed and the two after it."""
    arms: tuple[str, ...] = ()
    """Any --arm, ceiling, or a control such as guarded_random. By default every arm that the flags
    allow, the ceiling and two controls."""
    jobs: PositiveInt = 1
    """Runs at a time, which share the CPU's threads or the one GPU."""
    harder: tuple[str, ...] = ()
    """Also try to break the method, on the first seed, in these settings of the environment's."""
    harder_steps: PositiveInt = 30
    """Steps of those runs, if --steps is not lower."""
    samples: PositiveInt = 2
    """Rollouts for each held-out problem, in each form in which the environment poses it."""
