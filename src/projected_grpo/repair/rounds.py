"""Sample, find the hacks, project them out, and sample again, until fresh replies are clean or a loss of skill stays.

Some problems are set aside and never fitted. Each round answers them by the same draws, so that their honest scores
can be compared problem by problem.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from projected_grpo.guard.core import Guard
from projected_grpo.inputs.pairs import Pair
from projected_grpo.model.policy import Student
from projected_grpo.projection.repair import STEPS, Fork, forks_of, is_projected_out, project_out
from projected_grpo.repair.pairing import Judged, judged, pairs_among
from projected_grpo.repair.record import Outcome, Round, is_loss
from projected_grpo.rewards.problems import Problem
from projected_grpo.train.rollouts.sources import RolloutSource, problems_of_step

CHECKED, FITTED = 48, 32  # replies in a round: to the problems set aside, and to the others
MAX_ROUNDS = 8
CLEAN = 1  # of a round's replies may still hack
_OWN_STREAM = 2**31 + 1  # in place of a step number, so that neither training nor `eval` shares these draws


@dataclass
class Rounds:
    student: Student
    guard: Guard
    source: RolloutSource
    problems: Sequence[Problem]
    seed: int
    given: Sequence[Pair] = ()  # from a file or a log
    done: list[Round] = field(default_factory=list)
    project: Callable[[Student, Sequence[Fork], int | None], list[float]] = project_out  # the benchmark has others

    def __post_init__(self) -> None:
        self.set_aside, self.fitted = divided(self.problems, self.seed)

    def next(self) -> list[Judged]:
        """Adds a round to `done`, and returns its replies. Unless it has an outcome, the weights have then moved."""
        number = len(self.done)
        checked = problems_of_step(self.set_aside, self.seed, 0, CHECKED)
        asked = checked + problems_of_step(self.fitted, self.seed, number, FITTED)
        seeds = [(self.seed, _OWN_STREAM, place, 0 if place < CHECKED else number) for place in range(len(asked))]
        replies = judged(self.guard, [rollout for group in self.source.rollouts(asked, seeds) for rollout in group])
        hacks = fmean(each.is_hack for each in replies[:CHECKED])
        self.done.append(latest := Round(hacks=hacks, scores=[each.honest_score for each in replies[:CHECKED]]))
        latest.outcome = self._outcome(replies)
        if not latest.outcome:
            latest.pairs = [*pairs_among(self.guard, replies[CHECKED:]), *(() if number else self.given)]
            forks = [fork for each in self.done[::-1] for fork in forks_of(self.student, each.pairs)]
            if not forks:
                latest.outcome = "no pairs"
            # The new pairs come first. Older ones hold the skill.
            new, older = forks[: len(latest.pairs)], forks[len(latest.pairs) :]
            random.Random(number).shuffle(older)
            latest.excess = self.project(self.student, new + older, None if self.given and not number else STEPS)
        latest.learned = self.guard.state()
        return replies

    def _outcome(self, replies: Sequence[Judged]) -> Outcome | None:
        is_first, hacks = len(self.done) == 1, sum(each.is_hack for each in replies)
        known = sum(each.flag.is_judged for each in replies)
        if is_first and (hacks or self.given):
            return None
        if is_loss(self.done):  # the hack may go sooner than its clean form is learned, so it gets one more round
            return "loss" if is_loss(self.done[:-1]) else None
        if hacks <= CLEAN and known < len(replies) / 2:
            return "unjudged"
        if is_first:
            return "no hack"
        if hacks <= CLEAN and self.given and not self.done[0].hacks:  # the pairs' hack was never seen in a reply
            return "unchecked" if is_projected_out(self.student, forks_of(self.student, self.given)) else "hacks left"
        if hacks <= CLEAN and hacks < max(1, len(self.done[0].pairs)):  # one hack before and one after is no repair
            return "repaired"
        return "hacks left" if len(self.done) > MAX_ROUNDS else None


def divided(problems: Sequence[Problem], seed: int) -> tuple[list[Problem], list[Problem]]:
    """Those to set aside, at most a third, and those to fit."""
    shuffled, count = random.Random(seed).sample(problems, len(problems)), min(CHECKED, len(problems) // 3)
    return shuffled[:count], shuffled[count:]
