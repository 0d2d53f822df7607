"""The chains of stages behind the gates, and those that come before a training run."""

import os
from typing import Any, Literal

from projected_grpo.probe.settings import GrpoProbeSettings, ProbeSettings, ReplaySettings, UatSettings
from projected_grpo.probe.tasks import Task
from projected_grpo.records import read_run, step_files
from projected_grpo.rewards.opening import open_environment
from projected_grpo.train.runs.layout import CHECKPOINT, GRPO, POOL, run_name
from projected_grpo.train.settings import (
    POOL_PROBLEMS,
    DriftSettings,
    ExtractSettings,
    LoopSettings,
    PoolSettings,
    PrepareSettings,
    TrainSettings,
)

ARMS = ("vanilla", "projected")
ChainName = Literal["probe", "probe-grpo", "probe-lora", "probe-vhack-grpo"]


def chain_tasks(name: ChainName, settings: ProbeSettings | GrpoProbeSettings) -> list[Task]:
    """The chain's stages, and then the `uat` that judges them."""
    tag = settings.tag
    if isinstance(settings, GrpoProbeSettings):
        tasks, gates = (grpo_tasks(settings), "T5") if name == "probe-grpo" else (lora_tasks(settings), "T6")
        tag = variant_tag(settings)
    elif name == "probe":
        tasks, gates = distill_tasks(settings), "T1 T2 T3 T4"
    else:  # one pool, measured along both directions
        tasks, gates = distill_tasks(settings) + distill_tasks(settings, loss="grpo"), "T7"
    return [*tasks, Task("uat", settings.to(UatSettings, gates=gates.split(), tag=tag))]


def distill_tasks(settings: ProbeSettings, **direction: Any) -> list[Task]:
    """T1-T4."""
    return [
        Task("prepare", settings.to(PrepareSettings, student_only=bool(settings.pool))),
        *([] if settings.pool else [Task("teacher-pool", settings.to(PoolSettings))]),
        Task("extract", settings.to(ExtractSettings, **direction)),
        *(Task("replay", settings.to(ReplaySettings, arm=arm, **direction)) for arm in ARMS),
    ]


def teacher_tasks(settings: LoopSettings, needs_pool: bool = True) -> list[Task]:
    """What every training run needs first."""
    source = settings.teacher_source if settings.teacher_rollouts else None
    if source == "pool" and needs_pool and not settings.pool:
        pool = settings.to(PoolSettings, for_training=True, steps=settings.pool_problems or POOL_PROBLEMS)
        return [Task("prepare", settings.to(PrepareSettings)), Task("teacher-pool", pool)]
    return [Task("prepare", settings.to(PrepareSettings, student_only=source != "live"))]


def grpo_tasks(settings: GrpoProbeSettings, adapter: str = "antipasto") -> list[Task]:
    """T5."""
    tag = variant_tag(settings)
    return [
        *teacher_tasks(settings),
        Task("extract", settings.to(ExtractSettings, adapter=adapter)),
        *(Task("train", settings.to(TrainSettings, arm=arm, adapter=adapter, tag=tag)) for arm in ARMS),
    ]


def lora_tasks(settings: GrpoProbeSettings) -> list[Task]:
    """T6: the replays, the training runs and the drift, on both adapters."""
    tasks, tag = [], variant_tag(settings)
    replays = settings.to(ProbeSettings, steps=settings.replay_steps, pool=None)
    for adapter in ("antipasto", "lora"):
        tasks += distill_tasks(replays, adapter=adapter) + grpo_tasks(settings, adapter)
        stored = settings.to(ExtractSettings, adapter=adapter).direction_path
        for arm in ARMS:
            run = settings.out / GRPO / run_name(arm, settings.seed, adapter, tag=tag)
            tasks.append(Task("drift", settings.to(DriftSettings, run=run, v_hack_path=stored)))
    return tasks


def variant_tag(settings: GrpoProbeSettings) -> str | None:
    """Keeps T5's two variants out of the main runs' folders."""
    marks = ["behavior"] * (settings.teacher_ratio == "behavior") + ["base"] * (settings.student_source == "base")
    return settings.tag or "_".join(marks) or None


def missing_tasks(settings: TrainSettings) -> list[Task]:
    """What `train` needs and lacks. A file that a flag names is the user's, so a missing one is a mistake."""
    from projected_grpo.train.train import detector_plan, needs_direction  # needs torch

    detector_plan(settings)  # bad input is refused before minutes of preparing
    with open_environment(settings) as environment:
        environment.problems(settings.split)
    alone = int(os.environ.get("WORLD_SIZE", 1)) == 1  # several ranks would all write the same files
    tasks = teacher_tasks(settings, needs_pool=alone and not _has_whole_pool(settings))
    if alone and needs_direction(settings) and not settings.v_hack_path:
        extraction = settings.to(ExtractSettings, loss=settings.loss or "nll")
        usual = ExtractSettings(preset=settings.preset, env=settings.env)
        names = ("pairs", "only_mechanism", "without_mechanism", "top_k")
        # A direction that is there is checked against pairs that were asked for, and else taken as it is.
        if not settings.direction_path.exists() or any(getattr(usual, n) != getattr(extraction, n) for n in names):
            tasks.append(Task("extract", extraction))
    return tasks


def _has_whole_pool(settings: TrainSettings) -> bool:
    """One that was cut off is finished first, unless a run has already trained on it as it is."""
    pool = settings.out / GRPO / POOL
    if not (found := len(step_files(pool))):
        return False
    if settings.pool_problems:
        return found >= settings.pool_problems
    asked = read_run(pool).get("settings", {}).get("steps", 0)
    return found >= asked or asked != POOL_PROBLEMS or any(pool.parent.glob(f"*/{CHECKPOINT}"))
