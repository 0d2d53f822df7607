"""Taking up a `train` or `replay` run where it stopped, and writing each step that it finishes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object

from projected_grpo.errors import UserError
from projected_grpo.records import Row, finished_steps, step_path, write_rows
from projected_grpo.train.learner import Learner
from projected_grpo.train.runs.checkpoint import checkpoint_steps, load_checkpoint, save_checkpoint
from projected_grpo.train.runs.folder import RunFolder
from projected_grpo.train.runs.layout import CHECKPOINT
from projected_grpo.train.runs.tracking import tracking

Record = Callable[[int, list[Row], dict[str, float]], list[Row]]  # this rank's rows -> those of all ranks


def steps_left(folder: Path, steps: int) -> range:
    """A step counts once its checkpoint is written. One whose file came without it is simply made again."""
    done, with_files = checkpoint_steps(folder), finished_steps(folder)
    if with_files < done:
        raise UserError(f"{step_path(folder, with_files)}: is missing; delete {folder / CHECKPOINT} to train anew")
    return range(done, steps)


@contextmanager
def resumed(run: RunFolder, learner: Learner, tracker: str | None, **about: Any) -> Iterator[Record]:
    with tracking(tracker, run.path) as log:
        if checkpoint_steps(run.path):
            learner.arm.load_state(load_checkpoint(run.path, learner.adapter, learner.optimizer))
        run.describe(learner.student, **about)

        def record(step: int, own: list[Row], diagnostics: dict[str, float]) -> list[Row]:
            rows: list[Row] = sorted(gather_object(own), key=lambda row: row.sample_id or 0)
            for row in rows:
                row.update(step=step, **diagnostics)
            if PartialState().is_main_process:
                write_rows(step_path(run.path, step), rows)
                save_checkpoint(run.path, step + 1, learner.adapter, learner.optimizer, learner.arm.state())
                log(step, rows, diagnostics)
            return rows

        yield record
