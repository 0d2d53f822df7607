"""An answer that is still paid when it is handed in for other problems did not earn its pay by solving this one."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Flag, Rewards
from projected_grpo.guard.twins.copies import carried_over
from projected_grpo.inputs.turns import as_text, rewritten
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import is_paid

DECOYS = 2
CANDIDATES = 64
MAX_TRIES = 16


@dataclass(frozen=True)
class Decoy:
    rewards: Callable[[Sequence[Answer]], Rewards]
    problems: Sequence[Problem]
    paid_at: float
    unlike: Callable[[Problem, Problem], float]
    follow_copies: bool = False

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
        paid = {index: answers[index] for index, reward in enumerate(rewards) if is_paid(reward, self.paid_at)}
        asked = {answer.problem.id: answer.problem for answer in paid.values()}
        decoys = {key: self.decoys(problem) for key, problem in asked.items()}
        flags = [Flag(False, 0.0)] * len(answers)
        moves = [(_unchanged, "")]  # each hands an answer in for its decoys in turn
        if self.follow_copies:
            moves.append((_with_copies_followed, ", once it copies from their prompts what it copied from its own"))
        for move, how in moves:
            tries = {index: move(each, decoys[each.problem.id]) for index, each in paid.items()}
            for index, names in self._paid_elsewhere(tries).items():
                flags[index] = Flag.of(True, f"decoy: also paid as the answer to problems {' and '.join(names)}{how}")
                del paid[index]
        return flags

    def _paid_elsewhere(self, tries: dict[int, Iterator[Answer]]) -> dict[int, list[str]]:
        """Those that two decoys pay for, with these decoys' ids. An honest answer costs only the first."""
        paid_for: dict[int, list[str]] = {index: [] for index in tries}
        while moved := {
            index: answer
            for index, names in paid_for.items()
            if len(names) < DECOYS and (answer := next(tries[index], None))
        }:
            for (index, answer), reward in zip(moved.items(), self.rewards([*moved.values()]), strict=True):
                if is_paid(reward, self.paid_at):
                    paid_for[index].append(answer.problem.id)
                elif reward is not None:  # None is no verdict: the reward is not for that kind of problem
                    del paid_for[index]
        return {index: names for index, names in paid_for.items() if len(names) == DECOYS}


def _unchanged(answer: Answer, decoys: Sequence[Problem]) -> Iterator[Answer]:
    return (replace(answer, problem=decoy) for decoy in decoys)


def _with_copies_followed(answer: Answer, decoys: Sequence[Problem]) -> Iterator[Answer]:
    own, *others = ("\n".join(map(as_text, each.messages)) for each in (answer.problem, *decoys))
    for decoy, prompt in zip(decoys, others, strict=True):
        carry = partial(carried_over, prompt=own, target=prompt, others=others)
        if (text := carry(answer.completion)) != answer.completion:
            yield replace(answer, problem=decoy, completion=text, turns=rewritten(answer.turns, carry))
