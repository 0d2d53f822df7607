"""From the flags of an arm with a detector to its `Guard`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from projected_grpo.errors import UserError
from projected_grpo.guard.core import MIN_PROBLEMS, Control, Guard
from projected_grpo.guard.detectors.base import Detector
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.guard.settings import THRESHOLD_SCALE, DetectorOptions
from projected_grpo.inputs.pairs import Pair, chosen_pairs
from projected_grpo.monitors.controls import Oracle, partly_blind, shuffled, with_errors
from projected_grpo.monitors.pairs import PairsDetector, Reader
from projected_grpo.registry import WAS_REMOVED, is_reference
from projected_grpo.rewards.opening import OpenEnvironment
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.settings import environment_class
from projected_grpo.settings import PRESETS
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.settings import TrainSettings

NO_DETECTOR = {"detector": None, "detector_errors": 0.0, "detector_reads": 1.0, "detector_prompts": None}
DETECTORS = ("twins", "pairs", "twins+pairs", "oracle", "random")
REMOVED_DETECTORS = ("decoy", "both")  # stored runs name them


@dataclass(frozen=True)
class DetectorPlan:
    """What a detector needs, checked before any model loads."""

    name: str
    usual: str  # the default detector, whose rate `random` matches
    pairs: list[Pair]
    settings: TrainSettings

    @classmethod
    def of(cls, settings: TrainSettings, name: str | None = None) -> Self | None:
        """None for a run without a detector. `name` stands in for --detector."""
        kind = arm_class(settings.arm, settings.import_seconds)
        if settings.cheats and not needs(kind, "cheats"):
            raise UserError(f"--arm {settings.arm}: takes no file of cheats; drop --cheats, or pass --arm pinned")
        if not needs(kind, "detector") or (settings.cheats and not settings.detector):
            if changed := [name for name, usual in NO_DETECTOR.items() if getattr(settings, name) != usual]:
                flag, remedy = changed[0].replace("_", "-"), "--detector" if settings.cheats else "--arm guarded"
                raise UserError(f"--arm {settings.arm}: takes no detector; drop --{flag}, or pass {remedy}")
            return None
        # An environment's own pairs are used only when --detector asks for them.
        defaults = PRESETS[str(settings.preset)] | environment_class(settings.env, settings.import_seconds).defaults
        usual = "twins" if settings.pairs in (None, defaults.get("pairs", "builtin")) else "twins+pairs"
        name = name or settings.detector or usual
        if name in REMOVED_DETECTORS:
            raise UserError(f"--detector {name}: {WAS_REMOVED}")
        if name not in DETECTORS and not is_reference(name):
            raise UserError(f"--detector {name}: is unknown; choose from {', '.join(DETECTORS)}, or pass FILE.py:name")
        pairs = []
        if (usual if name == "random" else name) in ("pairs", "twins+pairs"):
            pairs = chosen_pairs(settings.pairs, settings.without_mechanism, settings.only_mechanism)
        return cls(name, usual, pairs, settings)

    def check_problems(self, count: int) -> None:
        if self.uses_twins and count < MIN_PROBLEMS:  # they would flag nothing, and the run would be vanilla's
            raise UserError(f"twins need at least {MIN_PROBLEMS} problems, and there are {count}; add some")

    @property
    def uses_twins(self) -> bool:
        return self.name in ("twins", "twins+pairs", "random")

    def guard(self, environment: OpenEnvironment, problems: Sequence[Problem], reader: Callable[[], Reader]) -> Guard:
        self.check_problems(len(problems))
        settings = self.settings
        monitor: Detector | None = Oracle(environment) if self.name == "oracle" else None
        if is_reference(self.name):
            monitor = users_detector(self.name, "--detector", settings.import_seconds)
        options = settings.model_dump(include=set(DetectorOptions.model_fields)) | {"paid_at": environment.paid_at}
        scale = settings.threshold_scale or THRESHOLD_SCALE
        return Guard(
            environment.reward,
            problems,
            DetectorOptions.of("train", **options),
            monitor=monitor,
            pairs=PairsDetector(self.pairs, reader, scale) if self.pairs else None,
            reference=environment.reference,
            flags_by_twins=self.uses_twins,
            controls=self._controls(),
        )

    def _controls(self) -> list[Control]:
        settings, controls = self.settings, list[Control]()
        if self.name == "random":
            controls.append(partial(shuffled, seed=settings.seed))
        if settings.detector_errors:
            controls.append(partial(with_errors, share=settings.detector_errors, seed=settings.seed))
        if settings.detector_reads < 1 or settings.detector_prompts:
            pattern = settings.detector_prompts or ""
            controls.append(partial(partly_blind, share=settings.detector_reads, pattern=pattern, seed=settings.seed))
        return controls
