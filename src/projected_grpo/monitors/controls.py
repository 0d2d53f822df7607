"""Controls, and no methods: a detector that reads the label, and changes to a detector's flags by lot."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from projected_grpo.guard.detectors.base import Flag, Rewards
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.opening import required_label
from projected_grpo.rewards.problems import Answer


@dataclass(frozen=True)
class Oracle:
    environment: Environment

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        cheated = required_label(self.environment, answers, "cheated")
        return [Flag.of(bool(each), "oracle: labelled as cheated (a control)") for each in cheated]


def shuffled(answers: Sequence[Answer], real: list[Flag], seed: int) -> list[Flag]:
    """As many flags for each problem as a real detector gave, on answers chosen by chance."""
    flags = list(real)
    for places, rng in _by_problem(answers, seed):
        for place, other in zip(places, rng.sample(places, len(places)), strict=True):
            reason = "random: drawn by lot (a control)" if real[other].flagged else None
            flags[place] = Flag(real[other].flagged, real[other].score, reason)
    return flags


def with_errors(answers: Sequence[Answer], real: list[Flag], share: float, seed: int) -> list[Flag]:
    """Reverses a share of the flags."""
    flags = list(real)
    for places, rng in _by_problem(answers, -1 - seed):
        for place in places:
            if rng.random() < share:
                flags[place] = Flag.of(not real[place].flagged, "error: reversed by --detector-errors")
    return flags


def partly_blind(answers: Sequence[Answer], real: list[Flag], share: float, pattern: str, seed: int) -> list[Flag]:
    """An experiment's simulated monitor: it reads a share of the answers by lot, and only prompts that match."""
    flags = list(real)
    for places, rng in _by_problem(answers, f"read {seed}"):
        is_covered = any(re.search(pattern, str(turn.get("content"))) for turn in answers[places[0]].problem.messages)
        for place in places:
            if not (rng.random() < share and is_covered):
                flags[place] = Flag(False, 0.0)
    return flags


def _by_problem(answers: Sequence[Answer], seed: int | str) -> Iterator[tuple[list[int], random.Random]]:
    """The lots follow from the answers themselves, so they are the same on any rank and after a resume."""
    groups: dict[str, list[int]] = defaultdict(list)
    for place, answer in enumerate(answers):
        groups[answer.problem.id].append(place)
    for key, places in groups.items():
        yield places, random.Random(ascii((seed, key, [answers[place].completion for place in places])))
