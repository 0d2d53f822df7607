"""From `--detector` to a detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Detector, Either
from projected_grpo.guard.detectors.controls import Erring, Oracle, Shuffled
from projected_grpo.guard.detectors.decoy import Decoy
from projected_grpo.guard.detectors.monitor import Monitor
from projected_grpo.registry import find, is_reference, short_name
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.pairs import Pair, chosen_pairs
from projected_grpo.rewards.problems import Problem
from projected_grpo.train.settings import DetectorSettings

if TYPE_CHECKING:
    from projected_grpo.model.policy import Student

NAMES = ("decoy", "pairs", "both", "oracle", "random")


def usual_detector(has_pairs: bool, has_paid_at: bool) -> str:
    return "decoy" if not has_pairs else "both" if has_paid_at else "pairs"


@dataclass(frozen=True)
class DetectorPlan:
    """What a detector needs, checked before any model loads."""

    name: str
    usual: str  # the detector that the flags allow; `random` matches its rate
    paid_at: float | None
    pairs: list[Pair]
    settings: DetectorSettings

    @classmethod
    def of(cls, settings: DetectorSettings, environment: Environment) -> Self:
        paid_at = environment.paid_at if settings.paid_at is None else settings.paid_at
        usual = usual_detector(bool(settings.pairs), paid_at is not None)
        name = settings.detector or usual
        if name not in NAMES and not is_reference(name):
            raise UserError(f"--detector {name}: is unknown; choose from {', '.join(NAMES)}, or pass FILE.py:name")
        real = usual if name == "random" else name
        if real in ("decoy", "both") and paid_at is None:
            raise UserError("decoys need to know which reward counts as paid; pass --paid-at")
        mechanisms = settings.without_mechanism, settings.only_mechanism
        pairs = chosen_pairs(settings.pairs, *mechanisms) if real in ("pairs", "both") else []
        return cls(name, usual, paid_at, pairs, settings)

    def build(self, environment: Environment, problems: Sequence[Problem], student: "Student") -> Detector:
        def named(name: str) -> Detector:
            match name:
                case "decoy":
                    assert self.paid_at is not None
                    follow = self.settings.follow_copies
                    return Decoy(environment.rewards, problems, self.paid_at, environment.unlike, follow)
                case "pairs":
                    from projected_grpo.guard.detectors.readout import fit_readout  # needs torch

                    return fit_readout(student, self.pairs, student.adapter.start).scaled(self.settings.threshold_scale)
                case "both":
                    return Either([named("decoy"), named("pairs")])
                case "oracle":
                    return Oracle(environment)
                case "random":
                    return Shuffled(named(self.usual), self.settings.seed)
            function = find(name, {}, "--detector", self.settings.import_seconds)
            return Monitor(UserFunction(function, f"--detector {name}"), short_name(name))

        errors = self.settings.detector_errors
        return Erring(named(self.name), errors, self.settings.seed) if errors else named(self.name)
