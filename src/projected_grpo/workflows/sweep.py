"""The sweep: every arm on several seeds, each run ending with `eval`."""

from pathlib import Path
from typing import Any

from projected_grpo.config import EvalSettings, ExtractSettings, PrepareSettings, SweepSettings, TrainSettings
from projected_grpo.env.pairs import load_pairs, pairs_without
from projected_grpo.errors import UserError
from projected_grpo.runs.layout import GRPO, POOL, run_name
from projected_grpo.workflows.lanes import run_lanes
from projected_grpo.workflows.probes import teacher_tasks
from projected_grpo.workflows.tasks import Task, run_tasks, without_repeats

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


def run_sweep(settings: SweepSettings) -> None:
    shared, lanes = _plan(settings)
    run_tasks(shared)
    run_lanes(lanes, settings.jobs)


def sweep_tasks(settings: SweepSettings) -> list[Task]:
    shared, lanes = _plan(settings)
    return without_repeats(shared + [task for lane in lanes for task in lane])


def run_folder(settings: TrainSettings) -> Path:
    return settings.out / GRPO / str(settings.name)


def _plan(settings: SweepSettings) -> tuple[list[Task], list[list[Task]]]:
    """The tasks that all runs need, then lanes of tasks that are independent of one another."""
    if settings.tag:
        raise UserError("--tag: a sweep's summary reads untagged runs; give this sweep another --out")
    seeds = list(dict.fromkeys(settings.seeds or (settings.seed, settings.seed + 1, settings.seed + 2)))
    lanes = [lane for seed in seeds for lane in _seed_lanes(settings.to(SweepSettings, seed=seed))]
    for name in dict.fromkeys(settings.harder):
        pool = _pool(settings)  # the same teacher, whatever the student
        changes = {"out": settings.out / "settings" / name, "pool": pool, "arms": ("vanilla", "token_projected")}
        steps = min(settings.steps, settings.harder_steps)
        harder = settings.to(SweepSettings, seed=seeds[0], steps=steps, **changes, **HARDER[name])
        pairs_without(load_pairs(harder.pairs), harder.without_mechanism)  # refuses now, and not hours from now
        prepare = Task("prepare", harder.to(PrepareSettings, student_only=harder.teacher_source == "pool"))
        lanes.append([prepare, *_directions(harder), *(task for lane in _seed_lanes(harder) for task in lane)])
    return teacher_tasks(settings) + _directions(settings), lanes


def _pool(settings: SweepSettings) -> Path:
    return settings.pool or settings.out / GRPO / POOL


def _directions(settings: SweepSettings) -> list[Task]:
    losses = dict.fromkeys(ARMS[arm]["loss"] for arm in settings.arms)
    return [Task("extract", settings.to(ExtractSettings, loss=loss)) for loss in losses]


def _seed_lanes(settings: SweepSettings) -> list[list[Task]]:
    def name(arm: str) -> str:
        return run_name(arm, settings.seed)

    # A sweep on the dev problems is for tuning, and must not see the held-out ones.
    held_out = settings.to(EvalSettings, split="dev" if settings.split == "dev" else "eval")
    from_pool = settings.teacher_rollouts and settings.teacher_source == "pool"
    trained_on = settings.to(EvalSettings, only_in_pool=_pool(settings) if from_pool else None)
    lanes = {"start": [Task("eval", trained_on), *[Task("eval", held_out)] * (held_out.split != trained_on.split)]}
    for arm in sorted(set(settings.arms), key=list(ARMS).index):
        control = ARMS[arm].get("control")  # it follows the run whose drops it matches
        run = settings.to(TrainSettings, **ARMS[arm], name=name(arm), drop_like=control and name("token_projected"))
        lane = lanes.setdefault("token_projected" if control else arm, [])
        if control:
            lane.append(Task("extract", run.to(ExtractSettings)))
        lane += [Task("train", run), Task("eval", held_out.model_copy(update={"run": run_folder(run)}))]
    return list(lanes.values())
