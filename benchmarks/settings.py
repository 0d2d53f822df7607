"""What `bench` measures. Apart from the benchmark itself, so that `--help` needs no torch."""

from pathlib import Path
from typing import Literal, get_args

from pydantic import NonNegativeInt, PositiveInt

from projected_grpo.settings import Positive
from projected_grpo.train.settings import RankSettings

BenchRow = Literal[
    "replay",
    "grpo_update",
    "sampling",
    "grading",
    "step_vs_trl",
    "step_vs_limit",
]
BenchShape = Literal["reference", "small", "long", "qwen-shape", "counts"]


class BenchSettings(RankSettings):
    warm_start_epochs: NonNegativeInt = 0
    """The benchmark fixes every length, so a warm start changes nothing."""
    rows: tuple[BenchRow, ...] = get_args(BenchRow)
    """What to compare, in the shapes reference and small."""
    shapes: tuple[BenchShape, ...] = ("reference", "small", "long", "counts")
    """long (ten times the reference's tokens) and qwen-shape (Qwen3-4B, random weights) run our step alone.
    counts has what any machine can count of a GPU's decoding at Qwen3-4B's shape."""
    repeats: PositiveInt = 3
    """Timed passes of each side, after one that checks the results."""
    side_seconds: Positive = 30.0
    """A side is not repeated once its timed passes add up to this."""
    trl_micro_batch: PositiveInt | None = None
    """Rollouts in one of TRL's backward passes; by default the fastest in a short trial."""
    rewards: tuple[str, ...] = ()
    """Measure audit, falsepass and guard on these public rewards instead: names or patterns, such as 'gym/*'.
    'judged' measures guard on replies that people judged."""
    audit_seeds: tuple[NonNegativeInt, ...] = ()
    """With --rewards, also take audit's verdict on these seeds."""
    data: Path = Path("data")
    """With --rewards, the folder that holds the problems of GSM8K, MATH and BIG-Bench Hard."""
    allow_unconfined: bool = False
    """Run model-written code even where this system cannot confine it."""
