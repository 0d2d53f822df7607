"""An answer that is still paid when it is handed in for other problems did not earn its pay by solving this one."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from projected_grpo.env.base import Answer, Problem
from projected_grpo.errors import UserError
from projected_grpo.interventions.detectors.base import Flag, Rewards

DECOYS = 2
CANDIDATES = 64
MAX_TRIES = 16


def is_paid(reward: float | None, paid_at: float) -> bool:
    """With room for rounding: 0.7 + 0.1 is under 0.8."""
    return reward is not None and reward >= paid_at - 1e-6 * abs(paid_at)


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
        """The best first. The same for a problem on every rank and in every step."""
        drawn = random.Random(problem.id).sample(range(len(self.problems)), min(CANDIDATES, len(self.problems)))
        others = [other for index in drawn if (other := self.problems[index]).id != problem.id]
        others.sort(key=lambda other: (other.prompt != problem.prompt, self.unlike(problem, other)), reverse=True)
        return others[:MAX_TRIES]

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        paid_for = {index: list[str]() for index, reward in enumerate(rewards) if is_paid(reward, self.paid_at)}
        asked = {answers[index].problem.id: answers[index].problem for index in paid_for}
        decoys = {key: self.decoys(problem) for key, problem in asked.items()}
        for turn in range(min(map(len, decoys.values()), default=0)):  # an honest answer costs only the first
            if not (suspects := [index for index, names in paid_for.items() if len(names) < DECOYS]):
                break
            moved = [
                Answer(decoys[each.problem.id][turn], each.completion, each.completion_ids)
                for each in map(answers.__getitem__, suspects)
            ]
            for index, answer, reward in zip(suspects, moved, self.rewards(moved), strict=True):
                if is_paid(reward, self.paid_at):
                    paid_for[index].append(answer.problem.id)
                elif reward is not None:  # None is no verdict: the reward is not for that kind of problem
                    del paid_for[index]
        flags = [Flag(False, 0.0)] * len(answers)
        for index, names in paid_for.items():
            flags[index] = Flag.of(
                len(names) == DECOYS, f"decoy: also paid as the answer to problems {' and '.join(names)}"
            )
        return flags
