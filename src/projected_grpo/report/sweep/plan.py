"""The sweep: every arm on several seeds, each run ending with `eval`."""

from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.inputs.pairs import chosen_pairs
from projected_grpo.probe.chains import teacher_tasks
from projected_grpo.probe.settings import METHOD, SweepSettings
from projected_grpo.probe.tasks import Task, run_tasks, without_repeats
from projected_grpo.registry import ARMS, ENVIRONMENTS, is_reference
from projected_grpo.report.sweep.arms import checked_arms, run_of
from projected_grpo.report.sweep.lanes import run_lanes
from projected_grpo.rewards.settings import environment_class
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.runs.layout import GRPO, POOL
from projected_grpo.train.settings import EvalSettings, ExtractSettings, TrainSettings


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
