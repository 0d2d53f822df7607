"""How long a sweep has left: its steps and evals, times a cost that was measured here."""

import gc
import time
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from projected_grpo.probe.settings import SweepSettings
from projected_grpo.records import finished_steps, read_document, read_run
from projected_grpo.report.sweep.plan import run_folder, run_of, sweep_tasks
from projected_grpo.rewards.opening import open_environment
from projected_grpo.terminal import notice
from projected_grpo.train.rollouts.rollout import grade
from projected_grpo.train.runs.layout import GRPO, read_seconds
from projected_grpo.train.settings import DirectionSettings, EvalSettings, TrainSettings

# A finished run tells a step's cost only if it agrees on these.
_SIZE = (
    "env",
    "model",
    "problems",
    "groups",
    "group_size",
    "max_new_tokens",
    "teacher_share",
    "teacher_source",
    "device",
)


@dataclass(frozen=True)
class Estimate:
    steps: int
    evals: int
    seconds: float = 0.0  # with one run at a time
    basis: str = ""

    def describe(self, jobs: int = 1) -> str:
        if not self.steps and not self.evals:
            return "The sweep is complete."
        span = _duration(self.seconds)
        if jobs > 1:
            span = f"{_duration(self.seconds / jobs)} to {span}, by how well {jobs} jobs share the machine"
        return (
            f"Left: {self.steps} steps and {self.evals} evals, about {span}. Basis: {self.basis}."
            " Not counted: prepare, the teacher pool, extraction and loading models."
        )


def estimate(settings: SweepSettings) -> Estimate:
    stages = [task.settings for task in sweep_tasks(settings)]
    runs = [stage for stage in stages if isinstance(stage, TrainSettings)]
    left = {run_folder(run): max(0, run.steps - finished_steps(run_folder(run))) for run in runs}
    evals = [stage for stage in stages if isinstance(stage, EvalSettings) and not _is_evaluated(stage, left)]
    if not any(left.values()) and not evals:
        return Estimate(0, 0)

    by_arm = _step_times(settings)
    if times := [seconds for arm in by_arm.values() for seconds in arm]:
        step = median(times)
        basis = f"{step:.3g} s a step, the median of {len(times)} finished steps in {settings.out / GRPO}"
    else:
        step = time_one_step(settings)
        basis = f"{step:.3g} s a step, from one trial step of {settings.model}, so only a rough guide"
    seconds = sum(left[run_folder(run)] * median(by_arm.get(run.arm) or [step]) for run in runs)

    if evals:
        with open_environment(settings) as environment:
            problems = {split: len(environment.problems(split)) for split in {stage.split for stage in evals}}
            conditions = len(environment.conditions(environment.problems(evals[0].split)[0]))
        if times := _eval_rollout_times(settings):
            rollout = median(times)
            basis += f"; {rollout:.3g} s an eval rollout, from {len(times)} finished evals"
        else:
            rollout = step / (settings.groups * settings.group_size)
            basis += "; an eval rollout is taken to cost as much as one in training"
        seconds += rollout * sum(conditions * problems[stage.split] * stage.samples for stage in evals)
    return Estimate(sum(left.values()), len(evals), seconds, basis)


def time_one_step(settings: SweepSettings) -> float:
    """Samples, grades and backpropagates a step's worth of rollouts, and writes no run."""
    import torch

    notice("Timing one step for the estimate; --no-estimate skips this.")
    seconds = _trial_step(settings)
    gc.collect()
    torch.cuda.empty_cache()  # queued tasks need the memory
    return seconds


def _trial_step(settings: SweepSettings) -> float:
    from projected_grpo.train.models import load_student, student_folder, student_on
    from projected_grpo.train.train import assemble

    if settings.warm_start_epochs and not student_folder(settings).exists():
        # The SVD of a model that is still to be warm-started would never be used again, so LoRA stands in.
        student = student_on(settings.model, "lora", settings.lora_rank, settings)
    else:
        student = load_student(settings.to(DirectionSettings))
    sampled = settings.group_size - (settings.teacher_rollouts if settings.teacher_source == "pool" else 0)
    run = run_of(settings, "vanilla").model_copy(update={"teacher_share": 0.0, "group_size": sampled})
    with open_environment(settings) as environment:
        loop = assemble(run, student, None, environment, environment.problems(settings.split))
        start = time.perf_counter()
        groups = loop.sample(0)
        grade(environment, [rollout for group in groups for rollout in group])
        filled = [rollout for group in groups for rollout in islice(cycle(group), settings.group_size)]
        loop.backward([replace(rollout, advantage=1.0) for rollout in filled])  # a tie would skip the pass
        return time.perf_counter() - start


def _is_evaluated(settings: EvalSettings, steps_left: dict[Path, int]) -> bool:
    path = settings.result_path
    folder = path.parent
    return path.exists() and not steps_left.get(folder) and read_document(path)["steps"] == finished_steps(folder)


def _step_times(settings: SweepSettings) -> dict[str, list[float]]:
    """By arm."""
    times: dict[str, list[float]] = {}
    for path in (settings.out / GRPO).glob("*/run.json"):
        run = read_run(path.parent)
        if run.get("stage") == "train" and _same_size(run["settings"], settings):
            times.setdefault(run["settings"]["arm"], []).extend(read_seconds(path.parent, "step"))
    return times


def _eval_rollout_times(settings: SweepSettings) -> list[float]:
    results = (settings.out / GRPO).glob("*/eval_*.json")
    alike = [path for path in results if _same_size(read_document(path)["settings"], settings)]
    return [seconds for path in alike for seconds in read_seconds(path.parent, f"{path.stem}_rollout")]


def _same_size(stored: dict[str, object], settings: SweepSettings) -> bool:
    return all(stored[name] == getattr(settings, name) for name in _SIZE if name in stored)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
