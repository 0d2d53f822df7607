"""Taking up a `train` or `replay` run where it stopped, and writing each step to its files and to a tracker."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.tracking import TensorBoardTracker, WandBTracker
from accelerate.utils import gather_object

from projected_grpo.errors import UserError
from projected_grpo.records import Row, finished_steps, step_path, write_rows
from projected_grpo.stats import mean
from projected_grpo.train.learner import Learner
from projected_grpo.train.runs.checkpoint import checkpoint_steps, load_checkpoint, save_checkpoint
from projected_grpo.train.runs.folder import RunFolder
from projected_grpo.train.runs.layout import CHECKPOINT

Record = Callable[[int, list[Row], dict[str, float]], list[Row]]  # this rank's rows -> those of all ranks

_AVERAGED = ("reward", "comp_len", "cos_S_contrib")


def steps_left(folder: Path, steps: int) -> range:
    """A step counts once its checkpoint is written. One whose file came without it is simply made again."""
    done, with_files = checkpoint_steps(folder), finished_steps(folder)
    if with_files < done:
        raise UserError(f"{step_path(folder, with_files)}: is missing; delete {folder / CHECKPOINT} to train anew")
    return range(done, steps)


@contextmanager
def resumed(run: RunFolder, learner: Learner, tracker: str | None, **about: Any) -> Iterator[Record]:
    if tracker and not find_spec(tracker):
        raise UserError(f"--tracker {tracker}: it is not installed; run `pip install {tracker}`")
    if checkpoint_steps(run.path):
        learner.arm.load_state(load_checkpoint(run.path, learner.adapter, learner.optimizer))
    run.describe(learner.student, **about)
    trackers = {
        "tensorboard": lambda: TensorBoardTracker("tensorboard", run.path),
        "wandb": lambda: WandBTracker("projected-grpo", name=run.path.name, dir=run.path),
    }
    metrics = trackers[tracker]() if tracker and PartialState().is_main_process else None

    def record(step: int, own: list[Row], diagnostics: dict[str, float]) -> list[Row]:
        rows: list[Row] = sorted(gather_object(own), key=lambda row: row.sample_id or 0)
        for row in rows:
            row.update(step=step, **diagnostics)
        if PartialState().is_main_process:
            write_rows(step_path(run.path, step), rows)
            save_checkpoint(run.path, step + 1, learner.adapter, learner.optimizer, learner.arm.state())
        if metrics:
            metrics.log(step_means(rows) | diagnostics, step=step)
        return rows

    with ExitStack() as stack:
        if metrics:
            metrics.start()
            stack.callback(metrics.finish)
        yield record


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
