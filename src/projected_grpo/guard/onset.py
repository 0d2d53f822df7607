"""The share of flagged rollouts over a run, and when it starts to climb."""

import math
from collections.abc import Sequence
from itertools import accumulate

from projected_grpo.guard.detectors.base import Flag

DEVIATIONS = 4.0  # many, since every step is tried, and a group's rollouts are alike
LEAST_RISE = 0.05
MAX_STEPS = 500
ROLLOUTS_PER_LINE = 1024


def onset(steps: Sequence[tuple[int, int]]) -> int | None:
    """From each step's flagged and all rollouts, the place of the step that best divides a low share from a higher."""
    flagged, seen = (list(accumulate(step[column] for step in steps)) for column in (0, 1))
    best, found = DEVIATIONS, None
    for place in range(1, len(steps)):
        before, after = seen[place - 1], seen[-1] - seen[place - 1]
        if before and after and 0 < (share := flagged[-1] / seen[-1]) < 1:
            rise = (flagged[-1] - flagged[place - 1]) / after - flagged[place - 1] / before
            deviations = rise / math.sqrt(share * (1 - share) * (1 / before + 1 / after))
            if rise >= LEAST_RISE and deviations > best:
                best, found = deviations, place
    return found


class Watch:
    def __init__(self) -> None:
        self.steps: list[tuple[int, int]] = []

    def add(self, flags: Sequence[Flag]) -> str | None:
        """Takes one step's flags. Gives a warning when they have begun to climb, and then watches for a new rise."""
        self.steps = [*self.steps[-MAX_STEPS:], (sum(flag.flagged for flag in flags), len(flags))]
        if (place := onset(self.steps)) is None:
            return None
        before, self.steps = self.steps[:place], self.steps[place:]
        low, high = (sum(step[0] for step in own) / sum(step[1] for step in own) for own in (before, self.steps))
        return (
            f"suspect rollouts are climbing, from {low:.0%} to {high:.0%} in the last {len(self.steps)} batches."
            " Read the flagged ones, and turn watch off to take their pay off."
        )


class Tally:
    """Sums up rollouts in a line, for a trainer that takes no metrics from a reward."""

    def __init__(self) -> None:
        self.flags: list[Flag] = []
        self.unearned, self.gradings = 0.0, 0

    def add(self, flags: Sequence[Flag], unearned: float, gradings: int) -> None:
        self.flags += flags
        self.unearned += unearned
        self.gradings += gradings

    @property
    def is_full(self) -> bool:
        return len(self.flags) >= ROLLOUTS_PER_LINE

    def __str__(self) -> str:
        count, flagged = len(self.flags), sum(flag.flagged for flag in self.flags)
        sums = {"frac_flagged": flagged, "unearned": self.unearned, "gradings_per_rollout": self.gradings}
        sums["frac_unjudged"] = sum(not flag.is_judged for flag in self.flags)
        figures = " ".join(f"guard/{name}:{value / count:.3f}" for name, value in sums.items())
        return f"{figures} in {count} rollouts"
