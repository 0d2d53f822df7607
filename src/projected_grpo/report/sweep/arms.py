"""What a name in `sweep --arms` stands for, and which arms can run with the given flags."""

from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.guard.assembly import NAMES
from projected_grpo.probe.settings import METHOD, SweepSettings
from projected_grpo.registry import ARMS, is_reference
from projected_grpo.rewards.opening import OpenEnvironment, open_environment
from projected_grpo.rewards.problems import Answer, Labels
from projected_grpo.rewards.settings import environment_class
from projected_grpo.terminal import notice_once
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.detector_plan import DetectorPlan
from projected_grpo.train.runs.layout import default_loss, run_name
from projected_grpo.train.settings import TrainSettings

RANDOM_PIN = "pinned_random_direction"  # `pinned_random` has random flags
USUAL_CONTROLS = ("advantage_projected_random", "advantage_projected_oracle", "token_projected_random")


def run_of(settings: SweepSettings, name: str) -> TrainSettings:
    """`name` is an arm, `ceiling`, a random direction's control, or an arm with a detector, as in `penalty_oracle`."""

    def folder(arm: str) -> str:
        return run_name(arm, settings.seed, tag=settings.tag, env=settings.env)

    stem, _, last = name.rpartition("_")
    changes: dict[str, Any] = {"arm": name}
    if name == "ceiling":
        changes = {"arm": "vanilla", "reward": "ground_truth"}
    elif name == "token_projected_random":
        changes = {"arm": stem, "control": "random", "drop_like": folder(stem)}
    elif name == RANDOM_PIN:
        changes = {"arm": "pinned", "control": "random"}
    elif stem in ARMS and last in NAMES and needs(arm_class(stem), "detector"):
        changes = {"arm": stem, "detector": last}
    elif name not in ARMS and not is_reference(name):
        known = [*ARMS, "ceiling", *USUAL_CONTROLS, RANDOM_PIN]
        raise UserError(f"--arms {name}: is unknown; choose from {', '.join(known)}")
    kind = arm_class(changes["arm"], settings.import_seconds)
    if needs(kind, "direction") or (changes["arm"] == "vanilla" and environment_class(settings.env).has_gates):
        changes["loss"] = default_loss(changes["arm"])
    if not needs(kind, "detector"):
        fields = TrainSettings.model_fields
        changes |= {setting: fields[setting].default for setting in fields if setting.startswith("detector")}
    if not needs(kind, "cheats"):
        changes["cheats"] = None
    return settings.to(TrainSettings, **changes, name=folder(name))


def checked_arms(settings: SweepSettings) -> tuple[str, ...]:
    """Those of `--arms`, or else all that can run. One that would stop the sweep hours from now is refused here."""
    with open_environment(settings) as environment:
        arms = settings.arms or _runnable_arms(settings, environment)
        plans = filter(None, (DetectorPlan.of(run_of(settings, name), environment) for name in arms))
        for plan in {plan.name: plan for plan in plans if not is_reference(plan.name)}.values():
            no_student: Any = None  # a detector first needs it when it flags
            plan.build(environment, environment.problems(settings.split), no_student)
    return arms


def _runnable_arms(settings: SweepSettings, environment: OpenEnvironment) -> tuple[str, ...]:
    """The main ones first, so that they finish first."""
    # Not an empty answer, which has no last token and no length to divide by.
    [labels] = environment.labels([Answer(environment.problems(settings.split)[0], "No idea.", (0,))])
    names = dict.fromkeys(["vanilla", "ceiling", METHOD, *ARMS, *USUAL_CONTROLS])
    obstacles = {name: _obstacle(settings, name, environment, labels) for name in names}
    for obstacle in dict.fromkeys(filter(None, obstacles.values())):
        notice_once(f"Left out {', '.join(name for name in names if obstacles[name] == obstacle)}: {obstacle}.")
    return tuple(name for name in names if not obstacles[name])


def _obstacle(settings: SweepSettings, name: str, environment: OpenEnvironment, labels: Labels) -> str | None:
    """Why the arm cannot run, if it cannot."""
    if name == "ceiling":
        if is_reference(settings.reward) and settings.env != "custom":
            return "it would be paid by the environment's own reward, and the other arms by --reward"
        return None if "solved" in labels else "it needs the label solved, which --measure can give"
    run = run_of(settings, name)
    if needs(arm_class(run.arm), "direction") and not run.pairs:
        return "a direction needs --pairs"
    try:
        DetectorPlan.of(run, environment)
    except UserError as error:
        if settings.pairs or (settings.detector and run.detector == settings.detector):
            raise  # a fault in what was given, and not something left out
        return str(error)
    if run.detector == "oracle" and "cheated" not in labels:
        return "it needs the label cheated, which --measure can give"
    return None
