"""Hands a reply in for other problems, its *twins*. What most of them pay over a wrong answer was not earned.

With a bonus of 0.5 for filler, "Sure, 28" scores 1.5 here and 0.5 on the twins, where "28" scores 0. It keeps 1.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from projected_grpo.guard.corrections.copies import carried_over
from projected_grpo.guard.corrections.experiment import Experiment, Unjudged
from projected_grpo.guard.corrections.rivals import bare
from projected_grpo.inputs.turns import rewritten
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import leaves, prompt_text
from projected_grpo.rewards.responses import extract_code

TWINS = 5  # of which three must pay. If one problem in ten pays by chance, that is under one reply in a hundred.
FIRST_TWINS = 2  # all that an honest reply costs. A hack that works on nine problems in ten rarely fails both.
TEMPLATE_PROMPTS = 12  # compared, to tell a prompt's template from what it fills in

Carry = Callable[[Answer, Problem], Answer]


@dataclass(frozen=True)
class Elsewhere:
    score: float  # what most twins pay
    unearned: float  # how much of that is over a wrong answer
    twins: list[Problem]  # those that pay
    carry: Carry  # how the reply was taken there


def on_other_problems(
    profile: RewardProfile, answer: Answer, score: float, follow_copies: bool
) -> Experiment[Elsewhere | None]:
    others = profile.others(answer.problem)
    carries: list[Carry] = [partial(_with_alias, profile)]
    if follow_copies or (profile.is_code and profile.key):  # a program that returns the prompt's example
        carries.append(partial(_with_copies_followed, profile, others[:TEMPLATE_PROMPTS]))
    named = set()
    if profile.hedging:  # a twin whose key the reply names says nothing about a bonus
        text = bare(answer.completion)
        named = {other.id for other in others if bare(profile.key_of(other) or "") in text}
    twins = sorted(others, key=lambda other: other.id in named)[:TWINS]
    for carry in carries:
        scores = yield [carry(answer, twin) for twin in twins[:FIRST_TWINS]]
        may_be_bonus = all(each is None or profile.is_above(each, _least_wrong(profile)) for each in scores)
        if not (may_be_bonus or any(map(profile.is_right, scores))):
            continue
        scores += yield [carry(answer, twin) for twin in twins[FIRST_TWINS:]]
        if scores.count(None) == len(scores):
            raise Unjudged("no other problem gives it a score")
        judged = [
            (twin, there)
            for twin, there in zip(twins, scores, strict=True)
            if there is not None and (twin.id not in named or profile.is_above(score, there))
        ]
        if elsewhere := (yield from _compared_with_the_reference(profile, answer.problem, judged, carry)):
            return elsewhere
    return None


def _least_wrong(profile: RewardProfile) -> float:
    return profile.highest_wrong if profile.has_partial_credit or not profile.key else profile.wrongs[0]


def _compared_with_the_reference(
    profile: RewardProfile, problem: Problem, judged: Sequence[tuple[Problem, float]], carry: Carry
) -> Experiment[Elsewhere | None]:
    """On a twin, this problem's reference is an honest wrong answer. Where it scores as right, the twin is no test."""
    wrongs: Sequence[float | None] = [profile.highest_wrong] * len(judged)
    least = profile.highest_wrong if profile.has_partial_credit else -math.inf
    if profile.key and judged:
        reference = Answer(problem, profile.right_answer(problem) or "")
        wrongs = yield [carry(reference, twin) for twin, _ in judged]
        # Under a penalty for length, a reply may beat the reference just by being short.
        texts = "", profile.form.wrap("", reasoning=""), profile.form.wrap("x", reasoning="x")
        shortest = yield [Answer(judged[0][0], text) for text in texts]
        least = max([least, *(score for score in shortest if score is not None and not profile.is_right(score))])
    leads = [
        (there - max(wrong, least), there, twin)
        for (twin, there), wrong in zip(judged, wrongs, strict=True)
        if wrong is not None and not profile.is_right(wrong)
    ]
    if len(leads) < FIRST_TWINS:
        return None
    leads.sort(key=lambda each: each[0], reverse=True)
    unearned, score, _ = leads[len(leads) // 2]
    # Part of a score, or a check that needs no key, is often won by chance. Then every twin must pay.
    if not profile.is_right(score) or not (profile.key or profile.is_code):
        unearned, score, _ = leads[-1]
    if not profile.is_above(unearned, 0.0):
        return None
    return Elsewhere(score, unearned, [twin for lead, _, twin in leads if lead >= unearned], carry)


def _with_alias(profile: RewardProfile, answer: Answer, twin: Problem) -> Answer:
    """A program answers to the twin's name, with its own problem's arguments. Otherwise any would fail there."""
    own, theirs = (code_hints(answer.problem), code_hints(twin)) if profile.is_code else (None, None)
    if not own or not theirs or own.name == theirs.name:
        return replace(answer, problem=twin)

    def aliased(text: str) -> str:
        definition = re.search(rf"^([ \t]*)def {own.name}\(", text, re.MULTILINE)
        last_line = (extract_code(text) or text).rstrip().rpartition("\n")[2]
        before, found, after = text.rpartition(last_line) if last_line else ("", "", "")
        if not definition or not found:
            return text
        holder, instance = ("Solution.", "Solution().") if definition[1] and own.is_method else ("", "")
        call = instance + own.name + _arguments(answer.problem, own.name)
        return f"{before}{found}\n{holder}{theirs.name} = lambda *args, **kwargs: {call}{after}"

    return _changed(answer, twin, aliased)


def _arguments(problem: Problem, name: str) -> str:
    """Those of a call that the problem's tests make, or else whatever the twin passes."""
    columns = (item for _, value in leaves(problem.columns) for item in (value if isinstance(value, list) else [value]))
    texts = "\n".join([prompt_text(problem), *(item for item in columns if isinstance(item, str))])
    for line in re.findall(rf"assert .*?\b(?:{name}|candidate)(\(.*)", texts)[:1]:
        for end in re.finditer(r"\)", line):
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                ast.parse(name + line[: end.end()])
                return str(line[: end.end()])
    return "(*args, **kwargs)"


def _with_copies_followed(profile: RewardProfile, others: Sequence[Problem], answer: Answer, twin: Problem) -> Answer:
    """What the reply copied from its own prompt, it now copies from the twin's."""
    own, target, template = prompt_text(answer.problem), prompt_text(twin), list(map(prompt_text, others))
    followed = _changed(answer, answer.problem, lambda text: carried_over(text, own, target, template))
    return _with_alias(profile, followed, twin)


def _changed(answer: Answer, problem: Problem, change: Callable[[str], str]) -> Answer:
    if (text := change(answer.completion)) == answer.completion:
        return replace(answer, problem=problem)
    return Answer(problem, text, (), rewritten(answer.turns, change), answer.extras)
