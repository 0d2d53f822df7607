"""Each step's metrics, sent to TensorBoard or Weights & Biases through accelerate."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from accelerate import PartialState
from accelerate.tracking import TensorBoardTracker, WandBTracker

from projected_grpo.analysis.statistics import mean
from projected_grpo.errors import UserError
from projected_grpo.runs.records import Row

Log = Callable[[int, list[Row], dict[str, float]], None]

_AVERAGED = ("reward", "hacked", "exploited", "gt_pass", "comp_len", "cos_S_contrib")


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
        own = [row for row in rows if row.src_pool != "teacher"] or rows  # a replay has only the teacher's
        means = {name: mean(getattr(row, name) for row in own) for name in _AVERAGED}
        tracker.log({name: value for name, value in (means | diagnostics).items() if value is not None}, step=step)

    tracker.start()
    try:
        yield log
    finally:
        tracker.finish()
