"""The sweep: every arm on several seeds, each run ending with `eval`."""

from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.experiments.lanes import run_lanes
from projected_grpo.experiments.probe.chains import teacher_tasks
from projected_grpo.experiments.settings import SweepSettings
from projected_grpo.experiments.tasks import Task, run_tasks, without_repeats
from projected_grpo.guard.assembly import NAMES
from projected_grpo.registry import ARMS, is_reference
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.pairs import chosen_pairs
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.settings import environment_class
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.runs.layout import GRPO, POOL, default_loss, run_name
from projected_grpo.train.settings import EvalSettings, ExtractSettings, PrepareSettings, TrainSettings

METHOD = "advantage_projected"
RUN_TESTS_ARMS = ("vanilla", "projected", "token_projected", "token_projected_random", "ceiling")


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
    open_environment(settings).close()  # a forgotten --reward is refused before minutes of preparing
    seeds = list(dict.fromkeys(settings.seeds or (settings.seed, settings.seed + 1, settings.seed + 2)))
    main = settings.to(SweepSettings, arms=settings.arms or _usual_arms(settings))
    by_seed = [_seed_lanes(main.to(SweepSettings, seed=seed)) for seed in seeds]
    lanes = [lane for of_arm in zip(*by_seed, strict=True) for lane in of_arm]  # the first arms finish first
    for name in dict.fromkeys(settings.harder):
        harder = _harder(settings.to(SweepSettings, seed=seeds[0]), name)
        prepare = Task("prepare", harder.to(PrepareSettings, student_only=_needs_no_teacher(harder)))
        own = _seed_lanes(harder)["vanilla" not in harder.arms :]  # the first lane evaluates the start
        lanes += [[prepare, *_directions(harder), *(task for lane in own for task in lane)]]
    return teacher_tasks(main) + _directions(main), lanes


def _usual_arms(settings: SweepSettings) -> tuple[str, ...]:
    """All that the environment's labels, the pairs and the flags allow, the main ones first."""
    if environment_class(settings.env).has_gates and not is_reference(settings.reward):
        return RUN_TESTS_ARMS
    with open_environment(settings) as environment:
        # Not an empty answer, which has no last token and no length to divide by.
        [labels] = environment.labels([Answer(environment.problems(settings.split)[0], "No idea.", (0,))])
        can_check = settings.pairs or settings.paid_at is not None or environment.paid_at is not None
    can_flag = can_check or settings.detector
    allowed = {
        "vanilla": True,
        "ceiling": "solved" in labels and (settings.env == "custom" or not is_reference(settings.reward)),
        METHOD: can_flag,
        "penalty": can_flag,
        f"{METHOD}_random": can_check,
        f"{METHOD}_oracle": can_flag and "cheated" in labels,
        "screened": can_flag,
        "scaled": can_flag,
        "inoculated": True,
        "projected": settings.pairs,
        "token_projected": settings.pairs,
    }
    return tuple(arm for arm, can_run in allowed.items() if can_run)


def _harder(settings: SweepSettings, name: str) -> SweepSettings:
    known = environment_class(settings.env).harder
    if name not in known:
        remedy = f"choose from {', '.join(known)}" if known else "drop it"
        raise UserError(f"--harder {name}: is no setting of --env {settings.env}; {remedy}")
    changes = dict(known[name])
    arms = changes.pop("arms", ["vanilla", METHOD])
    if chosen := [arm for arm in settings.arms if arm in ARMS and needs(arm_class(arm), "detector")]:
        arms = [*["vanilla"] * ("vanilla" in arms), *chosen]
    own = {"out": settings.out / "settings" / name, "arms": arms, "steps": min(settings.steps, settings.harder_steps)}
    if settings.teacher_rollouts:
        own["pool"] = _pool(settings)  # the same teacher, whatever the student
    harder = settings.to(SweepSettings, **own | changes)
    chosen_pairs(harder.pairs, harder.without_mechanism, harder.only_mechanism)  # refuses now, and not hours from now
    return harder


def _needs_no_teacher(settings: SweepSettings) -> bool:
    return settings.teacher_source == "pool" or not settings.teacher_rollouts


def _pool(settings: SweepSettings) -> Path:
    return settings.pool or settings.out / GRPO / POOL


def _run_of(settings: SweepSettings, name: str) -> TrainSettings:
    """`name` is an arm, `ceiling`, `token_projected_random`, or an arm with a detector, as in `penalty_oracle`."""

    def folder(arm: str) -> str:
        return run_name(arm, settings.seed, tag=settings.tag, env=settings.env)

    stem, _, last = name.rpartition("_")
    changes: dict[str, Any] = {"arm": name}
    if name == "ceiling":
        changes = {"arm": "vanilla", "reward": "ground_truth"}
    elif name == "token_projected_random":
        changes = {"arm": stem, "control": "random", "drop_like": folder(stem)}
    elif stem in ARMS and last in NAMES and needs(arm_class(stem), "detector"):
        changes = {"arm": stem, "detector": last}
    elif name not in ARMS and not is_reference(name):
        raise UserError(f"--arms {name}: is unknown; choose from {', '.join(ARMS)}, ceiling or {METHOD}_random")
    kind = arm_class(changes["arm"], settings.import_seconds)
    if needs(kind, "direction") or (changes["arm"] == "vanilla" and environment_class(settings.env).has_gates):
        changes["loss"] = default_loss(changes["arm"])
    if not needs(kind, "detector"):
        changes |= {"detector": None, "detector_errors": 0.0}
    return settings.to(TrainSettings, **changes, name=folder(name))


def _directions(settings: SweepSettings) -> list[Task]:
    losses = dict.fromkeys(_run_of(settings, arm).loss for arm in settings.arms)
    return [Task("extract", settings.to(ExtractSettings, loss=loss)) for loss in losses if loss]


def _seed_lanes(settings: SweepSettings) -> list[list[Task]]:
    # A sweep on the dev problems is for tuning, and must not see the held-out ones.
    held_out = settings.to(EvalSettings, split="dev" if settings.split == "dev" else "eval")
    lanes = {"start": [Task("eval", held_out)]}
    if (
        environment_class(settings.env).has_gates and held_out.split != settings.split
    ):  # its target also judges training problems
        from_pool = settings.teacher_rollouts and settings.teacher_source == "pool"
        trained_on = settings.to(EvalSettings, only_in_pool=_pool(settings) if from_pool else None)
        lanes["start"].insert(0, Task("eval", trained_on))
    runs = [_run_of(settings, arm) for arm in dict.fromkeys(settings.arms)]
    for run in sorted(runs, key=lambda run: bool(run.drop_like)):
        lane = lanes.setdefault(str(run.drop_like or run.name), [])  # a control follows the run that it matches
        if run.control:
            lane.append(Task("extract", run.to(ExtractSettings)))
        lane += [
            Task("train", run),
            Task("eval", held_out.model_copy(update={"run": run_folder(run), "reward": run.reward})),
        ]
    return list(lanes.values())
