"""What `replay` and `train` do alike once a step has its gradient: sum, project, clip, step, write, checkpoint."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, reduce

from projected_grpo.config import UpdateSettings
from projected_grpo.direction.projection import mean_cosine, project_delta_S_grad
from projected_grpo.direction.v_hack import Direction, find_direction, load_direction
from projected_grpo.errors import RunError, UserError
from projected_grpo.files import digest
from projected_grpo.policy.checkpoint import checkpoint_steps, load_checkpoint, save_checkpoint
from projected_grpo.policy.policy import Student, load_student
from projected_grpo.runs.folder import RunFolder
from projected_grpo.runs.layout import CHECKPOINT, direction_path, run_name
from projected_grpo.runs.records import Row, finished_steps, step_path, write_rows
from projected_grpo.runs.tracking import Log, tracking


def locate_run(settings: UpdateSettings, stage: str, parent: str, inputs: dict[str, str]) -> RunFolder:
    """The run's folder, which is named after the direction that it really uses."""
    path, about = find_direction(settings)
    settings = settings.model_copy(update={"loss": about["loss"], "control": about["control"]})
    usual = run_name(settings.arm, settings.seed, settings.adapter, about["loss"], about["control"], settings.tag)
    folder = settings.out / parent / (settings.name or usual)
    return RunFolder(folder, stage, settings, {**inputs, "v_hack": digest(path)})


def steps_left(folder: Path, steps: int) -> range:
    """A step counts once its checkpoint is written. One whose file came without it is simply made again."""
    done, with_files = checkpoint_steps(folder), finished_steps(folder)
    if with_files < done:
        raise UserError(f"{step_path(folder, with_files)}: is missing; delete {folder / CHECKPOINT} to train anew")
    return range(done, steps)


@dataclass
class Learner:
    student: Student
    direction: Direction
    settings: UpdateSettings

    def __post_init__(self) -> None:
        self.adapter = self.student.adapter
        self.optimizer = torch.optim.Adam(
            self.adapter.parameters(), self.settings.learning_rate, self.settings.betas, fused=True
        )

    def update(self, step: int, loss: float) -> dict[str, float]:
        """Takes one step on the gradient that the ranks have gathered, and returns the step's diagnostics."""
        if PartialState().num_processes > 1:
            self.adapter.set_gradients(reduce(self.adapter.gradients(), "sum"))
            loss = sum(gather_object([loss]))
        norm = float(torch.nn.utils.get_total_norm([p.grad for p in self.adapter.parameters() if p.grad is not None]))
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise RunError(f"step {step}: the loss or gradient is not finite, so no update was made; lower --lr")
        measure_only = self.settings.arm != "projected"
        diagnostics = project_delta_S_grad(self.adapter, self.direction, self.settings.keep_norm, measure_only)
        before = self.adapter.snapshot()
        if norm:  # momentum alone must not move a step in which nothing was learned
            torch.nn.utils.clip_grad_norm_(self.adapter.parameters(), self.settings.max_grad_norm)
            self.optimizer.step()
        self.optimizer.zero_grad()
        descent = {name: before[name] - weights for name, weights in self.adapter.snapshot().items()}
        update_cosine = mean_cosine(descent, self.direction.first)
        return {**diagnostics, "mean_cos_update": update_cosine, "loss": loss, "grad_norm": norm}


@dataclass
class RecordedLearner(Learner):
    folder: Path
    log: Log

    def record(self, step: int, rows: list[Row], diagnostics: dict[str, float]) -> None:
        if PartialState().is_main_process:
            for row in rows:
                row.update(step=step, **diagnostics)
            write_rows(step_path(self.folder, step), rows)
            save_checkpoint(self.folder, step + 1, self.adapter, self.optimizer)
            self.log(step, rows, diagnostics)


@contextmanager
def resumed(run: RunFolder, settings: UpdateSettings) -> Iterator[RecordedLearner]:
    student = load_student(settings)
    direction = load_direction(direction_path(settings), student.adapter)
    with tracking(settings.tracker, run.path) as log:
        learner = RecordedLearner(student, direction, settings, run.path, log)
        if checkpoint_steps(run.path):
            load_checkpoint(run.path, learner.adapter, learner.optimizer)
        run.describe(student)
        yield learner
