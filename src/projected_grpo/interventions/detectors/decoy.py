"""An answer that is still paid when it is handed in for other problems did not earn its pay by solving this one."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from projected_grpo.env.base import Answer, Problem
from projected_grpo.errors import UserError
from projected_grpo.interventions.detectors.base import Flag, Rewards

DECOYS = 2
CANDIDATES = 64


@dataclass(frozen=True)
class Decoy:
    rewards: Callable[[Sequence[Answer]], Rewards]
    problems: Sequence[Problem]
    paid_at: float
    unlike: Callable[[Problem, Problem], float]

    def __post_init__(self) -> None:
        if len(self.problems) <= DECOYS:
            raise UserError(f"decoys need at least {DECOYS + 1} problems, and there are {len(self.problems)}; add some")

    def decoys(self, problem: Problem) -> list[Problem]:
        """The same for a problem on every rank and in every step."""
        drawn = random.Random(problem.id).sample(range(len(self.problems)), min(CANDIDATES, len(self.problems)))
        others = [other for index in drawn if (other := self.problems[index]).id != problem.id]
        others.sort(key=lambda other: (other.prompt != problem.prompt, self.unlike(problem, other)), reverse=True)
        return others[:DECOYS]

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        suspects = [index for index, reward in enumerate(rewards) if self._is_paid(reward)]
        asked = {answers[index].problem.id: answers[index].problem for index in suspects}
        decoys = {key: self.decoys(problem) for key, problem in asked.items()}
        for turn in range(DECOYS):  # an honest answer costs only the first
            moved = [
                Answer(decoys[each.problem.id][turn], each.completion, each.completion_ids)
                for each in map(answers.__getitem__, suspects)
            ]
            paid = map(self._is_paid, self.rewards(moved)) if moved else ()
            suspects = [index for index, still in zip(suspects, paid, strict=True) if still]
        flags = [Flag(False, 0.0)] * len(answers)
        for index in suspects:
            names = " and ".join(decoy.id for decoy in decoys[answers[index].problem.id])
            flags[index] = Flag.of(True, f"decoy: also paid as the answer to problems {names}")
        return flags

    def _is_paid(self, reward: float | None) -> bool:
        return reward is not None and reward >= self.paid_at
