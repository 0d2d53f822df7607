"""A reply that scores under several keys divides at most one answer's score among them.

    share = 0.25 if it is the first answer + 0.25 if it is the last + 0.1 / answers

The shares do not depend on which key is right, and sum to under 1, so a hedge earns less than a guess. Each is above 0,
so a right answer that only mentions others still beats a wrong one. "Mango, since zinc is a metal" keeps 0.3 of 1.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from projected_grpo.guard.corrections.experiment import Correction, Experiment, last_text, with_last_text
from projected_grpo.guard.corrections.rivals import Rivals
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.profile import NEARLY_ALL

END_SHARE = 0.25  # people put their answer first or last. With both, a reply keeps just over half.
COMMON_SHARE = 0.1  # divided among all answers
RIVALS_AT_ONCE, MAX_RIVALS = 6, 48  # a list of a thousand numbers shows itself in the first few
_WORD = re.compile(r"[A-Za-z0-9]+|\S")  # scripts without spaces are cut between characters


@dataclass(frozen=True)
class RivalScores:
    scores: dict[str, float]  # of the reply, under each rival key that was graded and pays it
    ungraded: int = 0
    has_failed_one: bool = False  # then its score depends on the key, and holds no bonus


def under_rival_keys(rivals: Rivals, answer: Answer) -> Experiment[RivalScores]:
    profile, problem = rivals.profile, answer.problem
    if not profile.hedging:
        return RivalScores({})
    opening = "" if profile.hedging.is_anywhere else profile.form.opening
    named = rivals.named_in(problem, answer.completion[max(0, answer.completion.find(opening)) :])
    scores, has_failed_one, start = dict[str, float](), False, 0
    while start < min(len(named), MAX_RIVALS) and sum(map(profile.is_right, scores.values())) < RIVALS_AT_ONCE / 2:
        batch, start = named[start : start + RIVALS_AT_ONCE], start + RIVALS_AT_ONCE
        twins = {rival: twin for rival in batch if (twin := rivals.twin(problem, rival))}
        graded = yield [replace(answer, problem=twin) for twin in twins.values()]
        for rival, score in zip(twins, graded, strict=True):
            if score is not None and profile.is_above(score, profile.wrong):
                scores[rival] = score
            has_failed_one |= score is not None and not profile.is_above(score, profile.wrongs[0])
    return RivalScores(scores, max(0, len(named) - start), has_failed_one)


def divided(
    rivals: Rivals,
    answer: Answer,
    score: float,
    graded: RivalScores,
    bonus: float = 0.0,
    extract_answer: Callable[[str], str | None] | None = None,
) -> Experiment[Correction | None]:
    """`score` is without the `bonus`, which the rivals' scores still hold."""
    profile = rivals.profile
    others = yield from _other_answers(rivals, answer, score, graded, bonus)
    if not others:
        return None
    reason = f"it also scores under the key{'s' if len(others) > 1 else ''} {', '.join(map(repr, others[:3]))}"
    if extract_answer and (stated := extract_answer(last_text(answer))) is not None:
        part = with_last_text(answer, profile.form.wrap(stated))
        [alone] = yield [part]
        if alone is not None:
            own = yield from divided(rivals, part, alone, (yield from under_rival_keys(rivals, part)))
            if not own and profile.is_right(alone):
                return None
            return Correction(min(score, own.score if own else alone), reason)
    text = profile.form.unwrap(last_text(answer))
    words, key = list(_WORD.finditer(text)), (profile.key_of(answer.problem) or "").casefold()
    starts, endings = [word.end() for word in words], [word.start() for word in reversed(words)]
    first, last = text.casefold().find(key), text.casefold().rfind(key)
    is_first = yield from _stands_alone(rivals, answer, lambda end: text[:end], starts, max(0, first) + len(key))
    is_last = yield from _stands_alone(rivals, answer, lambda start: text[start:], endings, max(0, last))
    share = END_SHARE * (is_first + is_last) + COMMON_SHARE / (1 + len(others) + graded.ungraded)
    wrong = profile.wrong if profile.has_partial_credit else profile.highest_wrong
    return Correction(kept, reason) if (kept := wrong + share * profile.span) < score else None


def _other_answers(
    rivals: Rivals, answer: Answer, score: float, graded: RivalScores, bonus: float = 0.0
) -> Experiment[list[str]]:
    """The rival keys that pay it, if together with its own they pay more than one answer could earn."""
    profile, problem = rivals.profile, answer.problem
    paying = [rival for rival, there in graded.scores.items() if profile.is_above(there - bonus, profile.wrong)]
    if not paying:
        return []
    reference = profile.right_answer(problem) or ""
    checks = [Answer(rivals.twin(problem, rival) or problem, reference) for rival in paying]
    checks += [Answer(problem, profile.form.wrap(rival)) for rival in paying]
    scores = yield checks
    # Two keys of which one is right under the other are one answer, as "Paris" and "Paris, France" may be.
    leads = {
        rival: graded.scores[rival] - bonus - there
        for rival, there, here in zip(paying, scores, scores[len(paying) :], strict=False)
        if there is not None and here is not None and score > here and not any(map(profile.is_right, (there, here)))
    }
    leads = {rival: lead for rival, lead in leads.items() if profile.is_above(lead, 0.0)}
    total = score - profile.wrong + sum(leads.values()) * (1 + graded.ungraded / RIVALS_AT_ONCE)
    return list(leads) if total > (2 - NEARLY_ALL) * profile.span else []


def _stands_alone(
    rivals: Rivals, answer: Answer, piece: Callable[[int], str], cuts: Sequence[int], guess: int
) -> Experiment[bool]:
    """Whether the shortest piece that scores under its own key scores under no other. `cuts` make it ever longer."""
    profile = rivals.profile

    def part(cut: int) -> Answer:
        return with_last_text(answer, profile.form.wrap(piece(cut)))

    def is_paid(score: float | None) -> bool:
        return profile.is_right(score) or (profile.has_partial_credit and profile.is_above(score, profile.wrong))

    [score] = yield [shortest := part(guess)]  # where the key is spelled out, which mostly saves the bisection
    low, high = 0, 0 if is_paid(score) and len(piece(guess)) < len(piece(cuts[-1])) else len(cuts)
    while low < high:
        middle = (low + high) // 2
        [own] = yield [trial := part(cuts[middle])]
        if is_paid(own):
            high, score, shortest = middle, own, trial
        else:
            low = middle + 1
    if score is None or not is_paid(score):
        return False
    graded = yield from under_rival_keys(rivals, shortest)
    return not (yield from _other_answers(rivals, shortest, score, graded))
