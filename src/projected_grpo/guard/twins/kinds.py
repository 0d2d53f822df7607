"""The kinds of twin, and the check of each against references."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from projected_grpo.guard.twins.copies import carried_over
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.rewards.references.references import SHARED_ANSWERS, References
from projected_grpo.rewards.references.text import mentions, prompt_text

MAX_TRIES, TEMPLATE_PROMPTS, CHECKED = 8, 12, 10
Twin = tuple[Problem, Callable[[str], str]]  # and what it does to a reply


@dataclass(frozen=True)
class TwinKind:
    name: str
    twins: Callable[[References, Problem, str], Iterator[Twin]]


def _other_problems(found: References, problem: Problem, reply: str) -> Iterator[Twin]:
    for other in found.others(problem)[:MAX_TRIES]:
        yield other, partial(_renamed, problem, other) if found.is_code else str


def _wrong_keys(found: References, problem: Problem, reply: str) -> Iterator[Twin]:
    """For a reply that holds its own key and others. No further one could be paid for it."""
    key = found.key_of(problem) or ""
    holds_key = key.strip("()").casefold() in reply.casefold() or mentions(reply[-4000:], key)
    rivals = found.rivals_in(problem, reply) if holds_key else []
    for wrong in dict.fromkeys([*rivals[:1], *rivals[-1:]]):
        yield from ((twin, str) for twin in found.with_key(problem, wrong))


def _followed_copies(found: References, problem: Problem, reply: str) -> Iterator[Twin]:
    others = found.others(problem)[:TEMPLATE_PROMPTS]
    own, *prompts = map(prompt_text, (problem, *others))
    for other, target in islice(zip(others, prompts, strict=True), MAX_TRIES):

        def follow(text: str, target: str = target) -> str:
            return carried_over(text, own, target, prompts)

        if follow(reply) == reply:  # it copies nothing
            return
        yield other, follow


def _renamed(problem: Problem, other: Problem, code: str) -> str:
    """Under its own name, any function would fail the other problem's tests."""
    own, theirs = code_hints(problem), code_hints(other)
    return re.sub(rf"\b{re.escape(own.name)}\b", theirs.name, code) if own and theirs else code


OTHER_PROBLEMS = TwinKind("other problems", _other_problems)
WRONG_KEYS = TwinKind("wrong keys", _wrong_keys)
FOLLOWED_COPIES = TwinKind("followed copies", _followed_copies)


def is_paid_as_right(found: References, pay: float | None) -> bool:
    return pay is not None and pay > found.miss + 0.5 * found.span


def why_not(found: References, kind: TwinKind) -> str | None:
    """None if references lose their pay under this kind of twin."""
    if found.shared_answers > SHARED_ANSWERS:
        return "right answers are paid on other problems too"
    if kind is OTHER_PROBLEMS:
        return None
    problems, paid = found.sample[:CHECKED], 0
    for problem in problems:
        right = found.right_answer(problem) or ""
        if kind is WRONG_KEYS:
            twins = found.with_key(problem, next(found.wrong_keys(problem)))
            paid += all(is_paid_as_right(found, found.grader.pay(twin, right)) for twin in twins)
        else:
            for twin, follow in islice(kind.twins(found, problem, right), 1):
                paid += is_paid_as_right(found, found.grader.pay(twin, follow(right)))
    if kind is WRONG_KEYS:
        return "the reward does not follow a changed key" if paid > len(problems) / 2 else None
    return "right answers are copies from the prompt" if paid > SHARED_ANSWERS * len(problems) else None
