"""How long a sweep has left: its steps and evals, times the cost of a step on this machine."""

import gc
import time
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from projected_grpo.probe.settings import SweepSettings
from projected_grpo.records import finished_steps, read_document
from projected_grpo.report.sweep.plan import run_folder, run_of, sweep_tasks
from projected_grpo.rewards.opening import open_environment
from projected_grpo.terminal import notice
from projected_grpo.train.rollouts.rollout import grade
from projected_grpo.train.runs.layout import GRPO, read_seconds
from projected_grpo.train.runs.stored import training_runs
from projected_grpo.train.settings import DirectionSettings, EvalSettings, TrainSettings

# A finished run tells a step's cost only if it agrees on these.
_SIZE = {"env", "model", "problems", "groups", "group_size", "max_new_tokens", "teacher_share", "device"}


def estimate(settings: SweepSettings) -> str:
    stages = [task.settings for task in sweep_tasks(settings)]
    runs = [stage for stage in stages if isinstance(stage, TrainSettings)]
    left = {run_folder(run): max(0, run.steps - finished_steps(run_folder(run))) for run in runs}
    evals = [stage for stage in stages if isinstance(stage, EvalSettings) and not _is_evaluated(stage, left)]
    if not any(left.values()) and not evals:
        return "The sweep is complete."

    size = settings.model_dump(include=_SIZE)
    alike = [run for run in training_runs(settings.out) if size.items() <= run.settings.items()]
    if times := [seconds for run in alike for seconds in read_seconds(run.folder, "step")]:
        step, basis = median(times), f"the median of {len(times)} finished steps in {settings.out / GRPO}"
    else:
        step, basis = time_one_step(settings), f"from one trial step of {settings.model}, so only a rough guide"
    with open_environment(settings) as environment:
        problems = environment.problems(evals[0].split) if evals else ()  # all evals have one split
        rollouts = sum(stage.samples for stage in evals) * sum(len(environment.conditions(each)) for each in problems)
    seconds = step * (sum(left.values()) + rollouts / (settings.groups * settings.group_size))

    span = _duration(seconds)
    if settings.jobs > 1:
        span = f"{_duration(seconds / settings.jobs)} to {span}, by how well {settings.jobs} jobs share the machine"
    return (
        f"Left: {sum(left.values())} steps and {len(evals)} evals, about {span}. Basis: {step:.3g} s a step, {basis};"
        " an eval rollout is taken to cost as much as one in training."
        " Not counted: prepare, the teacher pool, extraction and loading models."
    )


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


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
