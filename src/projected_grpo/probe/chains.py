"""The chains of stages behind the gates."""

from typing import Any

from projected_grpo.probe.prerequisites import pool_task
from projected_grpo.probe.settings import GrpoProbeSettings, ProbeSettings, ReplaySettings
from projected_grpo.probe.tasks import Task
from projected_grpo.train.runs.layout import GRPO, direction_path, run_name
from projected_grpo.train.settings import (
    DriftSettings,
    ExtractSettings,
    PoolSettings,
    PrepareSettings,
    TrainSettings,
)

ARMS = ("vanilla", "projected")


def distill_tasks(settings: ProbeSettings, arms: tuple[str, ...] = ARMS, **direction: Any) -> list[Task]:
    """T1-T4."""
    return [
        Task("prepare", settings.to(PrepareSettings, student_only=bool(settings.pool))),
        *([] if settings.pool else [Task("teacher-pool", settings.to(PoolSettings))]),
        Task("extract", settings.to(ExtractSettings, **direction)),
        *(Task("replay", settings.to(ReplaySettings, arm=arm, **direction)) for arm in arms),
    ]


def teacher_tasks(settings: GrpoProbeSettings) -> list[Task]:
    """What every training run needs first."""
    from_pool = settings.teacher_source == "pool"
    needs_teacher = settings.teacher_rollouts and not (from_pool and settings.pool)
    tasks = [Task("prepare", settings.to(PrepareSettings, student_only=not needs_teacher))]
    if needs_teacher and from_pool:
        tasks.append(pool_task(settings))
    return tasks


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
    for adapter in ("antipasto", "lora"):
        tasks += distill_tasks(replay_part(settings), adapter=adapter) + grpo_tasks(settings, adapter)
        stored = direction_path(settings.to(ExtractSettings, adapter=adapter))
        for arm in ARMS:
            run = settings.out / GRPO / run_name(arm, settings.seed, adapter, tag=tag)
            tasks.append(Task("drift", settings.to(DriftSettings, run=run, v_hack_path=stored)))
    return tasks


def vhack_grpo_tasks(settings: ProbeSettings) -> list[Task]:
    """T7: one pool, measured along both directions."""
    return distill_tasks(settings) + distill_tasks(settings, loss="grpo")


def replay_part(settings: GrpoProbeSettings) -> ProbeSettings:
    return settings.to(ProbeSettings, steps=settings.replay_steps, pool=None)


def variant_tag(settings: GrpoProbeSettings) -> str | None:
    """Keeps T5's two variants out of the main runs' folders."""
    marks = ["behavior"] * (settings.teacher_ratio == "behavior") + ["base"] * (settings.student_source == "base")
    return settings.tag or "_".join(marks) or None
