"""The one `Guard`, which the loop's arms, TRL, verl and `audit` all build and use.

It always has twins of the problems, where there is a reward to regrade with. Monitors are handed in ready-made.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.guard.corrections.other_problems import FIRST_TWINS
from projected_grpo.guard.detectors.base import Detector, Flag, PairsMonitor
from projected_grpo.guard.detectors.monitor import Monitor
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.key_search import Offered
from projected_grpo.rewards.reward import Reward, Rewards

MIN_PROBLEMS = FIRST_TWINS + 1
Control = Callable[[Sequence[Answer], list[Flag]], list[Flag]]  # an experiment's change to the flags
State = dict[str, float]


class Guard:
    def __init__(
        self,
        reward: Reward | None,
        problems: Sequence[Problem],
        options: DetectorOptions,
        *,
        monitor: Detector | None = None,
        pairs: PairsMonitor | None = None,
        reference: Offered | None = None,  # an environment's right answer to a problem
        extract_answer: Callable[[str], str | None] | None = None,
        flags_by_twins: bool = True,  # if not, they only tell what a wrong answer scores
        controls: Sequence[Control] = (),
        is_quiet: bool = False,  # then what it would print is only in `notes`
    ) -> None:
        self.twins = Twins(reward, problems, options, reference, extract_answer) if reward else None
        self.pairs, self.controls = pairs, controls
        given = {"twins": self.twins if problems and flags_by_twins else None, "monitor": monitor, "pairs": pairs}
        self.detectors: dict[str, Detector] = {name: each for name, each in given.items() if each}
        if self.twins:
            self.twins.is_quiet |= is_quiet
        if pairs:
            pairs.is_quiet |= is_quiet
            pairs.references = self.twins.profiles_for if self.twins else None

    def flags_by_detector(self, answers: Sequence[Answer], rewards: Rewards) -> dict[str, list[Flag]]:
        found = {name: list(detector.flags(answers, rewards)) for name, detector in self.detectors.items()}
        for name, flags in found.items():
            if len(flags) != len(answers) or not all(isinstance(flag, Flag) for flag in flags):
                raise UserError(f"the detector {name}: returned {flags!r:.60}; return one Flag for each answer")
        for control in self.controls:
            found = {"control": control(answers, _joined(found, len(answers)))}
        return found

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        """For an arm with a rule of its own."""
        return _joined(self.flags_by_detector(answers, rewards), len(answers))

    def corrections(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        """Flags whose `kept(reward)` is the guarded reward. What a monitor flags counts as a hack."""
        found = self.flags_by_detector(answers, rewards)
        for flags in found.values():
            for place, (flag, answer, reward) in enumerate(zip(flags, answers, rewards, strict=True)):
                if self.twins and flag.flagged and flag.corrected is None and reward is not None:
                    flags[place] = replace(flag, corrected=self.twins.fallen(answer, reward))
        return _joined(found, len(answers))

    def pass_on(self, passed: dict[str, Any]) -> None:
        """Gives a monitor function what the trainer passes beside the columns."""
        if isinstance(monitor := self.detectors.get("monitor"), Monitor):
            monitor.function.passed = passed

    @property
    def notes(self) -> list[str]:
        """What it has said about the reward."""
        return self.twins.notes if self.twins else []

    @property
    def gradings(self) -> int:
        """How many extra gradings it has asked of the reward so far."""
        return self.twins.grader.calls if self.twins else 0

    def state(self) -> State:
        """What it has learned from rollouts, for a checkpoint or another process."""
        return dict(self.twins.learned) if self.twins else {}

    def adopt(self, states: Sequence[State]) -> None:
        for name, score in (each for state in states for each in state.items()):
            if self.twins:
                self.twins.learned[name] = max(score, self.twins.learned.get(name, score))

    def forget(self) -> None:
        """For a caller that tells no step: the reward may have changed since the last call."""
        if self.twins:
            self.twins.forget()


def _joined(by_detector: Mapping[str, list[Flag]], count: int) -> list[Flag]:
    if not by_detector:
        return [Flag(False, 0.0, is_judged=False)] * count
    return list(map(Flag.any_of, zip(*by_detector.values(), strict=True)))


def flag_shares(groups: Sequence[Sequence[bool]]) -> dict[str, float]:
    if not (groups := list(filter(None, groups))):
        return {}
    return {
        "frac_flagged": fmean(flagged for group in groups for flagged in group),
        "frac_groups_all_flagged": fmean(map(all, groups)),
    }
