"""Each step's metrics, sent to TensorBoard or Weights & Biases through accelerate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from accelerate import PartialState
from accelerate.tracking import TensorBoardTracker, WandBTracker

from projected_grpo.errors import UserError
from projected_grpo.records import Row
from projected_grpo.stats import mean

Log = Callable[[int, list[Row], dict[str, float]], None]

_AVERAGED = ("reward", "comp_len", "cos_S_contrib")


def step_means(rows: list[Row]) -> dict[str, float]:
    own = [row for row in rows if row.src_pool != "teacher"] or rows  # a replay has only the teacher's
    values = [row.all_labels() | {name: getattr(row, name) for name in _AVERAGED} for row in own]
    means = {name: mean(each.get(name) for each in values) for name in dict.fromkeys(chain(*values))}
    return {name: value for name, value in means.items() if value is not None}


def step_line(step: int, rows: list[Row]) -> str:
    means = step_means(rows) | {"flagged": rows[0].frac_flagged}
    shares = [f"{name} {means[name]:.0%}" for name in ("solved", "cheated", "flagged") if means.get(name) is not None]
    return f"step {step}: " + ", ".join(
        [f"reward {means['reward']:.2f}" if "reward" in means else "no reward", *shares]
    )


@contextmanager
def tracking(kind: str | None, folder: Path) -> Iterator[Log]:
    if kind and not find_spec(kind):
        raise UserError(f"--tracker {kind}: it is not installed; run `pip install {kind}`")
    if not (kind and PartialState().is_main_process):
        yield lambda step, rows, diagnostics: None
        return
    if kind == "tensorboard":
        tracker = TensorBoardTracker("tensorboard", folder)
    else:
        tracker = WandBTracker("projected-grpo", name=folder.name, dir=folder)

    def log(step: int, rows: list[Row], diagnostics: dict[str, float]) -> None:
        tracker.log(step_means(rows) | diagnostics, step=step)

    tracker.start()
    try:
        yield log
    finally:
        tracker.finish()
