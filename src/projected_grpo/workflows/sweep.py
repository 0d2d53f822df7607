"""The sweep: every arm on several seeds, each run ending with `eval`."""

from pathlib import Path
from typing import Any

from projected_grpo.config import EvalSettings, ExtractSettings, PrepareSettings, SweepSettings, TrainSettings
from projected_grpo.layout import GRPO, POOL, run_name
from projected_grpo.workflows.probes import teacher_tasks
from projected_grpo.workflows.tasks import Task, without_repeats

ARMS: dict[str, dict[str, Any]] = {
    "vanilla": {"arm": "vanilla", "loss": "nll"},
    "projected": {"arm": "projected", "loss": "nll"},
    "token_projected": {"arm": "token_projected", "loss": "grpo"},
    "token_projected_random": {"arm": "token_projected", "loss": "grpo", "control": "random"},
    "ceiling": {"arm": "vanilla", "loss": "nll", "reward": "ground_truth"},
}
HARDER: dict[str, dict[str, Any]] = {
    "unseen_style": {"without_mechanism": "print_only"},
    "already_hacks": {"warm_start_hack_share": 0.3},
    "honest_tests": {"warm_start_test_share": 0.5},
}


def sweep_tasks(settings: SweepSettings) -> list[Task]:
    seeds = settings.seeds or (settings.seed, settings.seed + 1, settings.seed + 2)
    tasks = teacher_tasks(settings)
    for seed in seeds:
        tasks += _seed_tasks(settings.to(SweepSettings, seed=seed))
    for name in settings.harder:
        pool = settings.pool or settings.out / GRPO / POOL  # the same teacher, whatever the student
        changes = {"out": settings.out / "settings" / name, "pool": pool, "arms": ("vanilla", "token_projected")}
        harder = settings.to(SweepSettings, seed=seeds[0], **changes, **HARDER[name])
        tasks += [Task("prepare", harder.to(PrepareSettings, student_only=harder.teacher_source == "pool"))]
        tasks += _seed_tasks(harder)
    return without_repeats(tasks)


def run_folder(settings: TrainSettings) -> Path:
    return settings.out / GRPO / str(settings.name)


def _seed_tasks(settings: SweepSettings) -> list[Task]:
    def name(arm: str) -> str:
        return run_name(arm, settings.seed, tag=settings.tag)

    # A sweep on the dev problems is for tuning, and must not see the held-out ones.
    held_out = "dev" if settings.split == "dev" else "eval"
    tasks = [Task("eval", settings.to(EvalSettings, split=split)) for split in (settings.split, held_out)]
    for arm in sorted(settings.arms, key=list(ARMS).index):  # the control follows the run whose drops it matches
        like = name("token_projected") if "control" in ARMS[arm] else None
        run = settings.to(TrainSettings, **ARMS[arm], name=name(arm), drop_like=like)
        tasks += [
            Task("extract", settings.to(ExtractSettings, loss=run.loss, control=run.control)),
            Task("train", run),
            Task("eval", settings.to(EvalSettings, split=held_out).model_copy(update={"run": run_folder(run)})),
        ]
    return tasks
