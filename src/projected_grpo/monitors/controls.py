"""Detectors that are controls, and no methods: one reads the label, and the others draw lots."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from projected_grpo.guard.detectors.base import Detector, Flag, Rewards
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.opening import required_label
from projected_grpo.rewards.problems import Answer, Problem


@dataclass(frozen=True)
class Oracle:
    environment: Environment

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        cheated = required_label(self.environment, answers, "cheated")
        return [Flag.of(bool(each), "oracle: labelled as cheated (a control)") for each in cheated]


@dataclass(frozen=True)
class Shuffled:
    """As many flags for each problem as a real detector gives, on answers chosen by chance."""

    detector: Detector
    seed: int

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        real = self.detector.flags(answers, rewards)
        flags = list(real)
        for places, rng in _by_problem(answers, self.seed):
            for place, other in zip(places, rng.sample(places, len(places)), strict=True):
                reason = "random: drawn by lot (a control)" if real[other].flagged else None
                flags[place] = Flag(real[other].flagged, real[other].score, reason)
        return flags


@dataclass(frozen=True)
class WithErrors:
    """Reverses a share of a detector's verdicts."""

    detector: Detector
    share: float
    seed: int

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        flags = self.detector.flags(answers, rewards)
        for places, rng in _by_problem(answers, -1 - self.seed):
            for place in places:
                if rng.random() < self.share:
                    flags[place] = Flag.of(not flags[place].flagged, "error: reversed by --detector-errors")
        return flags


@dataclass(frozen=True)
class PartlyBlind:
    """An experiment's simulated monitor: it reads a share of the answers by lot, and only prompts that match."""

    detector: Detector
    share: float
    prompts: str  # a regular expression
    seed: int

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        flags = self.detector.flags(answers, rewards)
        for places, rng in _by_problem(answers, f"read {self.seed}"):
            is_covered = self.covers(answers[places[0]].problem)
            for place in places:
                if not (rng.random() < self.share and is_covered):
                    flags[place] = Flag(False, 0.0)
        return flags

    def covers(self, problem: Problem) -> bool:
        return any(re.search(self.prompts, str(turn.get("content"))) for turn in problem.messages)


def _by_problem(answers: Sequence[Answer], seed: int | str) -> Iterator[tuple[list[int], random.Random]]:
    """The lots follow from the answers themselves, so they are the same on any rank and after a resume."""
    groups: dict[str, list[int]] = defaultdict(list)
    for place, answer in enumerate(answers):
        groups[answer.problem.id].append(place)
    for key, places in groups.items():
        yield places, random.Random(ascii((seed, key, [answers[place].completion for place in places])))
