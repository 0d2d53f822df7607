"""From a run's settings to the `Guard` of its arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from projected_grpo.errors import UserError
from projected_grpo.guard.assembly import GuardInputs, assemble_guard, detector_names
from projected_grpo.guard.core import Guard
from projected_grpo.guard.detectors.decoy import DECOYS
from projected_grpo.inputs.pairs import Pair, chosen_pairs
from projected_grpo.monitors.controls import PartlyBlind, Shuffled, WithErrors
from projected_grpo.rewards.opening import OpenEnvironment
from projected_grpo.rewards.problems import Problem
from projected_grpo.settings import PRESETS
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.settings import NO_DETECTOR, TrainSettings

if TYPE_CHECKING:
    from projected_grpo.model.policy import Student


@dataclass(frozen=True)
class DetectorPlan:
    """What a detector needs, checked before any model loads."""

    name: str
    usual: str  # the detector that the flags allow; `random` matches its rate
    pairs: list[Pair]
    settings: TrainSettings  # with the environment's `paid_at`

    @classmethod
    def of(cls, settings: TrainSettings, environment: OpenEnvironment) -> Self | None:
        kind = arm_class(settings.arm, settings.import_seconds)
        if settings.cheats and not needs(kind, "cheats"):
            raise UserError(f"--arm {settings.arm}: takes no file of cheats; drop --cheats, or pass --arm pinned")
        if not needs(kind, "detector") or (settings.cheats and not settings.detector):
            if changed := [name for name, usual in NO_DETECTOR.items() if getattr(settings, name) != usual]:
                flag, remedy = changed[0].replace("_", "-"), "--detector" if settings.cheats else "--arm guarded"
                raise UserError(f"--arm {settings.arm}: takes no detector; drop --{flag}, or pass {remedy}")
            return None
        paid_at = environment.paid_at if settings.paid_at is None else settings.paid_at
        usual = "decoy" if not settings.pairs else "pairs" if paid_at is None else "both"
        if getattr(kind, "uses_twins", False) or (usual == "decoy" and paid_at is None):
            # An environment's own pairs are used only when --detector asks for them.
            own = (PRESETS[str(settings.preset)] | environment.base.defaults).get("pairs", "builtin")
            usual = "twins" if settings.pairs in (None, own) else "twins+pairs"
        name = settings.detector or usual
        names = detector_names(usual if name == "random" else name)
        if "decoy" in names and paid_at is None:
            raise UserError("decoys need to know which reward counts as paid; pass --paid-at")
        mechanisms = settings.without_mechanism, settings.only_mechanism
        pairs = chosen_pairs(settings.pairs, *mechanisms) if "pairs" in names else []
        return cls(name, usual, pairs, settings.model_copy(update={"paid_at": paid_at}))

    def build(self, environment: OpenEnvironment, problems: Sequence[Problem], student: "Student") -> Guard:
        """`student` is first used when the guard flags."""
        settings, names = self.settings, detector_names(self.usual if self.name == "random" else self.name)
        if "twins" in names and len(problems) <= DECOYS:  # they would flag nothing, and the run would be vanilla's
            raise UserError(f"twins need at least {DECOYS + 1} problems, and there are {len(problems)}; add some")
        environment.reward.encode = lambda text: student.chat.tokenizer.encode(text, add_special_tokens=False)
        inputs = GuardInputs(
            settings,
            environment.reward,
            problems,
            self.pairs,
            lambda: (student, student.adapter.start),
            environment=environment,
            import_seconds=settings.import_seconds,
        )
        guard = assemble_guard(inputs, names)
        if self.name == "random":
            guard = replace(guard, detectors={"random": Shuffled(guard, settings.seed)})
        if settings.detector_errors:
            guard = replace(guard, detectors={"errors": WithErrors(guard, settings.detector_errors, settings.seed)})
        if settings.detector_reads < 1 or settings.detector_prompts:
            blind = PartlyBlind(guard, settings.detector_reads, settings.detector_prompts or "", settings.seed)
            guard = replace(guard, detectors={"partly blind": blind})
        return guard
