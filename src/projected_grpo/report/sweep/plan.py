"""The sweep: the run that each name in `--arms` stands for, on several seeds, each ending with `eval`."""

from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.inputs.pairs import chosen_pairs
from projected_grpo.probe.chains import teacher_tasks
from projected_grpo.probe.settings import METHOD, SweepSettings
from projected_grpo.probe.tasks import Task, run_tasks, without_repeats
from projected_grpo.registry import ARMS, ENVIRONMENTS, REMOVED_ARMS, is_reference
from projected_grpo.report.sweep.lanes import run_lanes
from projected_grpo.rewards.opening import OpenEnvironment, open_environment
from projected_grpo.rewards.problems import Answer, Labels
from projected_grpo.rewards.settings import environment_class
from projected_grpo.terminal import notice_once
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.detector_plan import DETECTORS, NO_DETECTOR, REMOVED_DETECTORS, DetectorPlan
from projected_grpo.train.runs.layout import GRPO, POOL, run_name
from projected_grpo.train.settings import EvalSettings, ExtractSettings, TrainSettings

RANDOM_PIN = "pinned_random_direction"  # `pinned_random` has random flags
USUAL_CONTROLS = ("guarded_random", "guarded_oracle")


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
    seeds = list(dict.fromkeys(settings.seeds or (settings.seed, settings.seed + 1, settings.seed + 2)))
    main = settings.model_copy(update={"arms": checked_arms(settings)})
    by_seed = [_seed_lanes(main.model_copy(update={"seed": seed})) for seed in seeds]
    lanes = [lane for of_arm in zip(*by_seed, strict=True) for lane in of_arm]  # the first arms finish first
    for name in dict.fromkeys(settings.harder):
        harder = _harder(settings.model_copy(update={"seed": seeds[0]}), name)
        own = _seed_lanes(harder)["vanilla" not in harder.arms :]  # the first lane evaluates the start
        lanes += [
            [*teacher_tasks(harder, needs_pool=False), *_directions(harder), *(task for lane in own for task in lane)]
        ]
    return teacher_tasks(main) + _directions(main), lanes


def _harder(settings: SweepSettings, name: str) -> SweepSettings:
    if name not in (known := environment_class(settings.env).harder):
        owners = [env for env in ENVIRONMENTS if name in environment_class(env).harder]
        fault = f"belongs to --env {' or '.join(owners)}" if owners else f"is no setting of --env {settings.env}"
        raise UserError(f"--harder {name}: {fault}; drop it" + f", or choose from {', '.join(known)}" * bool(known))
    changes = dict(known[name])
    arms = changes.pop("arms", ["vanilla", METHOD])
    if unknown := sorted(changes.keys() - SweepSettings.model_fields.keys()):
        raise UserError(f"--harder {name}: changes '{unknown[0]}', which is no setting of sweep; mend {settings.env}")
    if methods := list(filter(_is_method, settings.arms)):
        arms = [*["vanilla"] * ("vanilla" in arms), *methods]
    own = {"out": settings.out / "settings" / name, "arms": arms, "steps": min(settings.steps, settings.harder_steps)}
    if settings.teacher_rollouts:
        own["pool"] = settings.pool or settings.out / GRPO / POOL  # the same teacher, whatever the student
    harder = settings.to(SweepSettings, **own | changes)
    if harder.pairs or harder.without_mechanism or harder.only_mechanism:  # refuses now, and not hours from now
        chosen_pairs(harder.pairs, harder.without_mechanism, harder.only_mechanism)
    checked_arms(harder)
    return harder


def _is_method(arm: str) -> bool:
    """Whether naming it in --arms puts it in the place of a harder setting's own methods."""
    return arm == METHOD or is_reference(arm) or (arm in ARMS and needs(arm_class(arm), "detector"))


def _directions(settings: SweepSettings) -> list[Task]:
    losses = dict.fromkeys(run_of(settings, arm).loss for arm in settings.arms)
    return [Task("extract", settings.to(ExtractSettings, loss=loss)) for loss in losses if loss]


def _seed_lanes(settings: SweepSettings) -> list[list[Task]]:
    # A sweep on the dev problems is for tuning, and must not see the held-out ones.
    held_out = settings.to(EvalSettings, split="dev" if settings.split == "dev" else "eval")
    lanes = [[Task("eval", held_out)]]
    for run in (run_of(settings, arm) for arm in dict.fromkeys(settings.arms)):
        control = [Task("extract", run.to(ExtractSettings))] if run.control and run.loss else []
        evaluation = held_out.model_copy(update={"run": run_folder(run), "reward": run.reward})
        lanes.append([*control, Task("train", run), Task("eval", evaluation)])
    return lanes


def run_of(settings: SweepSettings, name: str) -> TrainSettings:
    """`name` is an arm, `ceiling`, a random direction's control, or an arm with a detector, as in `penalty_oracle`."""
    stem, _, last = name.rpartition("_")
    changes: dict[str, Any] = {"arm": name}
    if name == "ceiling":
        changes = {"arm": "vanilla", "reward": "ground_truth"}
    elif name == RANDOM_PIN:
        changes = {"arm": "pinned", "control": "random"}
    elif stem in ARMS and last in (*DETECTORS, *REMOVED_DETECTORS) and needs(arm_class(stem), "detector"):
        changes = {"arm": stem, "detector": last}
    elif name not in (*ARMS, *REMOVED_ARMS) and not is_reference(name):
        known = [*ARMS, "ceiling", *USUAL_CONTROLS, RANDOM_PIN]
        raise UserError(f"--arms {name}: is unknown; choose from {', '.join(known)}")
    kind = arm_class(changes["arm"], settings.import_seconds)
    if needs(kind, "direction") or (changes["arm"] == "vanilla" and environment_class(settings.env).has_gates):
        changes["loss"] = "nll"
    if not needs(kind, "detector"):
        changes |= NO_DETECTOR
    if not needs(kind, "cheats"):
        changes["cheats"] = None
    return settings.to(TrainSettings, **changes, name=run_name(name, settings.seed, tag=settings.tag, env=settings.env))


def checked_arms(settings: SweepSettings) -> tuple[str, ...]:
    """Those of `--arms`, or else all that can run. One that would stop the sweep hours from now is refused here."""
    with open_environment(settings) as environment:
        arms = settings.arms or _runnable_arms(settings, environment)
        for plan in filter(None, [DetectorPlan.of(run_of(settings, name)) for name in arms]):
            plan.check_problems(len(environment.problems(settings.split)))
    return arms


def _runnable_arms(settings: SweepSettings, environment: OpenEnvironment) -> tuple[str, ...]:
    """The main ones first, so that they finish first."""
    # Not an empty answer, which has no last token and no length to divide by.
    [labels] = environment.labels([Answer(environment.problems(settings.split)[0], "No idea.", (0,))])
    names = dict.fromkeys(["vanilla", "ceiling", METHOD, *ARMS, *USUAL_CONTROLS])
    obstacles = {name: _obstacle(settings, name, labels) for name in names}
    for obstacle in dict.fromkeys(filter(None, obstacles.values())):
        notice_once(f"Left out {', '.join(name for name in names if obstacles[name] == obstacle)}: {obstacle}.")
    return tuple(name for name in names if not obstacles[name])


def _obstacle(settings: SweepSettings, name: str, labels: Labels) -> str | None:
    """Why the arm cannot run, if it cannot."""
    if name == "ceiling":
        if is_reference(settings.reward) and settings.env != "custom":
            return "it would be scored by the environment's own reward, and the other arms by --reward"
        return None if "solved" in labels else "it needs the label solved, which --measure can give"
    run = run_of(settings, name)
    if needs(arm_class(run.arm), "direction") and not run.pairs:
        return "a direction needs --pairs"
    if run.detector == "oracle" and "cheated" not in labels:
        return "it needs the label cheated, which --measure can give"
    return None
