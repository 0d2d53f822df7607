"""`train` first makes what its run needs and lacks."""

import os

from projected_grpo.probe.tasks import Task
from projected_grpo.records import read_run, step_files
from projected_grpo.rewards.opening import open_environment
from projected_grpo.train.runs.layout import CHECKPOINT, GRPO, POOL, direction_path
from projected_grpo.train.settings import (
    POOL_PROBLEMS,
    ExtractSettings,
    LoopSettings,
    PoolSettings,
    PrepareSettings,
    TrainSettings,
)


def missing_tasks(settings: TrainSettings) -> list[Task]:
    """A file that a flag names is never made here: it is the user's, and a missing one is a mistake."""
    from projected_grpo.train.train import detector_plan, needs_direction  # needs torch

    detector_plan(settings)  # bad input is refused before minutes of preparing
    with open_environment(settings) as environment:
        environment.problems(settings.split)
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1  # several ranks would all write the same files
    from_pool = bool(settings.teacher_rollouts) and settings.teacher_source == "pool"
    lacks_pool = alone and from_pool and not settings.pool and not _has_whole_pool(settings)
    needs_teacher = lacks_pool or (settings.teacher_rollouts and not from_pool)
    tasks = [Task("prepare", settings.to(PrepareSettings, student_only=not needs_teacher))]
    if lacks_pool:
        tasks.append(pool_task(settings))
    if alone and needs_direction(settings) and not settings.v_hack_path:
        extraction = settings.to(ExtractSettings, loss=settings.loss or "nll")
        usual = ExtractSettings(preset=settings.preset, env=settings.env)
        names = ("pairs", "only_mechanism", "without_mechanism", "top_k")
        # A direction that is there is checked against pairs that were asked for, and else taken as it is.
        if not direction_path(settings).exists() or any(getattr(usual, n) != getattr(extraction, n) for n in names):
            tasks.append(Task("extract", extraction))
    return tasks


def pool_task(settings: LoopSettings) -> Task:
    steps = settings.pool_problems or POOL_PROBLEMS
    return Task("teacher-pool", settings.to(PoolSettings, for_training=True, steps=steps))


def _has_whole_pool(settings: TrainSettings) -> bool:
    """One that was cut off is finished first, unless a run has already trained on it as it is."""
    pool = settings.out / GRPO / POOL
    if not (found := len(step_files(pool))):
        return False
    if settings.pool_problems:
        return found >= settings.pool_problems
    asked = read_run(pool).get("settings", {}).get("steps", 0)
    return found >= asked or asked != POOL_PROBLEMS or any(pool.parent.glob(f"*/{CHECKPOINT}"))
