"""What a name in `sweep --arms` stands for, and which arms can run with the given flags."""

from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.probe.settings import METHOD, SweepSettings
from projected_grpo.registry import ARMS, REMOVED_ARMS, is_reference
from projected_grpo.rewards.opening import OpenEnvironment, open_environment
from projected_grpo.rewards.problems import Answer, Labels
from projected_grpo.rewards.settings import environment_class
from projected_grpo.terminal import notice_once
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.detector_plan import DETECTORS, NO_DETECTOR, REMOVED_DETECTORS, DetectorPlan
from projected_grpo.train.runs.layout import run_name
from projected_grpo.train.settings import TrainSettings

RANDOM_PIN = "pinned_random_direction"  # `pinned_random` has random flags
USUAL_CONTROLS = ("guarded_random", "guarded_oracle")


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
