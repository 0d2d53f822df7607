"""The one place where a `Guard` is put together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.guard.core import Guard
from projected_grpo.guard.detectors.base import Detector
from projected_grpo.guard.detectors.decoy import Decoy
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.guard.rules import Rule
from projected_grpo.guard.settings import THRESHOLD_SCALE, CalibrationOptions, DetectorOptions, GuardOptions
from projected_grpo.inputs.pairs import Pair
from projected_grpo.monitors.calibrated import CalibratedPairs
from projected_grpo.monitors.controls import Oracle
from projected_grpo.monitors.pairs import PairsDetector, Reader
from projected_grpo.registry import IMPORT_SECONDS, find, is_reference
from projected_grpo.rewards.environment import Environment, differing_columns
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.key_search import Offered
from projected_grpo.rewards.reward import Reward

NAMES = ("twins", "decoy", "pairs", "both", "oracle", "random")


@dataclass(frozen=True)
class GuardInputs:
    """All that detectors are made from."""

    options: DetectorOptions
    reward: Reward | None = None
    problems: Sequence[Problem] = ()
    pairs: Sequence[Pair] = ()
    reader: Callable[[], Reader] | None = None  # loads the model that reads the pairs, when they are first needed
    monitor: Any = None  # a function, a detector, or FILE.py:name of either
    environment: Environment | None = None
    import_seconds: float = IMPORT_SECONDS

    @property
    def offered(self) -> Offered | None:
        return self.environment.reference if self.environment else None

    @property
    def usual_detectors(self) -> list[str]:
        options = self.options
        has_decoys = isinstance(options, GuardOptions) and options.sets_a_size and options.paid_at is not None
        allowed = {
            "decoy" if has_decoys else "twins": self.reward and self.problems,
            "monitor": self.monitor,
            "pairs": self.pairs,
        }
        return [name for name, given in allowed.items() if given]


def detector_names(chosen: str) -> list[str]:
    """From `--detector`, where `both` is decoys and pairs."""
    names = {"both": ["decoy", "pairs"], "twins+pairs": ["twins", "pairs"]}.get(chosen, [chosen])
    if not all(name in NAMES or is_reference(name) for name in names):
        raise UserError(f"--detector {chosen}: is unknown; choose from {', '.join(NAMES)}, or pass FILE.py:name")
    return names


def assemble_guard(inputs: GuardInputs, names: Sequence[str] | None = None, rule: Rule | None = None) -> Guard:
    """Without `names`, it has every detector that the inputs allow."""
    twins = Twins(inputs.reward, inputs.problems, inputs.options, inputs.offered) if inputs.reward else None
    names = names or inputs.usual_detectors
    detectors = {name: _detector(name, inputs, twins if "twins" in names else None) for name in names}
    return Guard(detectors, rule or Rule(), twins)


def _detector(name: str, inputs: GuardInputs, twins: Twins | None) -> Detector:
    options, environment = inputs.options, inputs.environment
    match name:
        case "twins" if twins:
            return twins
        case "decoy":
            if options.paid_at is None or not inputs.reward:
                raise UserError("decoys need to know which reward counts as paid; pass --paid-at, or paid_at=")
            unlike = environment.unlike if environment else differing_columns
            return Decoy(inputs.reward, inputs.problems, options.paid_at, unlike, options.follow_copies)
        case "pairs":
            assert inputs.reader
            if options.threshold_scale or not isinstance(options, CalibrationOptions):
                return PairsDetector(inputs.pairs, inputs.reader, options.threshold_scale or THRESHOLD_SCALE)
            references = twins.references_for if twins else None
            return CalibratedPairs(inputs.pairs, inputs.reader, false_flags=options.false_flags, references=references)
        case "oracle":
            assert environment
            return Oracle(environment)
    given = inputs.monitor if name == "monitor" else name
    if isinstance(given, str):
        flag = "--monitor" if name == "monitor" else "--detector"
        return users_detector(find(given, {}, flag, inputs.import_seconds), f"{flag} {given}")
    return users_detector(given, "monitor")
