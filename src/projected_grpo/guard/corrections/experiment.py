"""An experiment is a generator: it yields the answers that it needs graded, and is sent their scores.

So each reads as plain steps for one rollout, while the gradings of all rollouts go to the reward in batches.
"""

import re
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from projected_grpo.inputs.turns import as_text, is_the_models
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.grader import Grader

WORD = re.compile(r"[A-Za-z0-9]+|\S")  # scripts without spaces are cut between characters
Result = TypeVar("Result")
Experiment = Generator[list[Answer], list[float | None], Result]


@dataclass(frozen=True)
class Correction:
    score: float  # what the reply keeps
    reason: str
    is_flag: bool = False  # whether it lost score for something that does not depend on the problem
    is_hack: bool = False  # whether that was a full score, and all that it had
    twin: str | None = None  # the other problems that paid it
    honest_part: Answer | None = None


class Unjudged(Exception):
    """Says why the experiments can tell nothing about a reply."""


def run_together(grader: Grader, experiments: Mapping[int, Experiment[Result]]) -> dict[int, Result]:
    results: dict[int, Result] = {}
    scores: dict[int, Any] = dict.fromkeys(experiments)
    while scores:
        asked = {}
        for place, own in scores.items():
            try:
                asked[place] = experiments[place].send(own)
            except StopIteration as end:
                results[place] = end.value
        graded = iter(grader.pays([answer for own in asked.values() for answer in own]))
        scores = {place: list(islice(graded, len(own))) for place, own in asked.items()}
    return results


def last_text(answer: Answer) -> str:
    """What the model said in the last turn in which it said anything."""
    place = _last_spoken(answer)
    return answer.completion if answer.turns is None or place is None else as_text(answer.turns[place])


def with_last_text(answer: Answer, text: str) -> Answer:
    """The same turns and tool calls, ending in another text."""
    if answer.turns is None:
        return Answer(answer.problem, text, extras=answer.extras)
    turns, place = list(answer.turns), _last_spoken(answer)
    if place is None:
        turns.append({"role": "assistant", "content": text})
    else:
        is_in_parts = isinstance(turns[place].get("content"), list)
        turns[place] = turns[place] | {"content": [{"type": "text", "text": text}] if is_in_parts else text}
    return replace(answer, completion=as_text(turns), completion_ids=(), turns=turns)


def without_tool_results(answer: Answer) -> Answer:
    """With all that the model wrote, and nothing that its environment said or recorded."""
    turns = answer.turns and [turn if is_the_models(turn) else turn | {"content": ""} for turn in answer.turns]
    if turns != answer.turns and (text := as_text(turns)) != answer.completion:  # verl's text holds the results too
        answer = replace(answer, completion=text, completion_ids=())
    return answer if turns == answer.turns and not answer.extras else replace(answer, turns=turns, extras={})


def _last_spoken(answer: Answer) -> int | None:
    return max((place for place, turn in enumerate(answer.turns or ()) if as_text([turn])), default=None)
