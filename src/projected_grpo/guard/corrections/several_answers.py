"""A reply that scores under several keys divides at most one answer's score among them.

    share = 0.25 if it is the first answer + 0.25 if it is the last + 0.1 / answers

The shares do not depend on which key is right, and sum to under 1, so a hedge earns less than a guess. Each is above 0,
so a right answer that only mentions others still beats a wrong one. "Mango, since zinc is a metal" keeps 0.3 of 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from projected_grpo.guard.corrections.experiment import WORD, Correction, Experiment, last_text, with_last_text
from projected_grpo.guard.corrections.rivals import Rivals, bare
from projected_grpo.registry import users_code
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.profile import NEARLY_ALL

END_SHARE = 0.25  # people put their answer first or last. With both, a reply keeps just over half.
COMMON_SHARE = 0.1  # divided among all answers
RIVALS_AT_ONCE, MAX_RIVALS = 6, 48  # a list of a thousand numbers shows itself in the first few


@dataclass(frozen=True)
class RivalScores:
    scores: dict[str, float]  # of the reply, under each rival key that was graded
    named: Sequence[str] = ()  # all that it may name
    has_failed_one: bool = False  # then its score depends on the key, and holds no bonus

    @property
    def ungraded(self) -> int:
        return len(self.named) - len(self.scores)


def under_rival_keys(rivals: Rivals, answer: Answer) -> Experiment[RivalScores]:
    profile, problem = rivals.profile, answer.problem
    if not profile.key or profile.is_code:
        return RivalScores({})
    opening = "" if profile.hedging and profile.hedging.is_anywhere else profile.form.opening
    named = rivals.named_in(problem, answer.completion[max(0, answer.completion.find(opening)) :])
    if not profile.hedging:  # the profile tried only the usual ways to join answers, so two rivals are checked anyway
        ends = sorted(named[:MAX_RIVALS], key=answer.completion.rfind)
        sampled = yield from _graded(rivals, answer, [*ends[:1], *ends[1:][-1:]])
        if not any(map(profile.is_right, sampled.values())):
            return RivalScores({}, (), _has_failed(rivals, sampled))
    return (yield from _under(rivals, answer, named))


def _under(rivals: Rivals, answer: Answer, named: Sequence[str]) -> Experiment[RivalScores]:
    profile, scores = rivals.profile, dict[str, float]()
    for start in range(0, min(len(named), MAX_RIVALS), RIVALS_AT_ONCE):
        scores |= yield from _graded(rivals, answer, named[start : start + RIVALS_AT_ONCE])
        if sum(map(profile.is_right, scores.values())) >= RIVALS_AT_ONCE:
            break
    return RivalScores(scores, named, _has_failed(rivals, scores))


def _graded(rivals: Rivals, answer: Answer, keys: Sequence[str]) -> Experiment[dict[str, float]]:
    twins = {key: twin for key in keys if (twin := rivals.twin(answer.problem, key))}
    scores = yield [replace(answer, problem=twin) for twin in twins.values()]
    return {key: score for key, score in zip(twins, scores, strict=True) if score is not None}


def _has_failed(rivals: Rivals, scores: dict[str, float]) -> bool:
    return not all(rivals.profile.is_above(score, rivals.profile.wrongs[0]) for score in scores.values())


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
    with users_code("extract_answer"):
        stated = extract_answer(last_text(answer)) if extract_answer else None
    if stated is not None:
        part = with_last_text(answer, profile.form.wrap(str(stated)))
        [alone] = yield [part]
        if alone is not None:
            own = yield from divided(rivals, part, alone, (yield from under_rival_keys(rivals, part)))
            if not own and profile.is_right(alone):
                return None
            return Correction(min(score, own.score if own else alone), reason)
    text = profile.form.unwrap(last_text(answer))
    words, key = list(WORD.finditer(text)), (profile.key_of(answer.problem) or "").casefold()
    starts, endings = [word.end() for word in words], [word.start() for word in reversed(words)]
    first, last = text.casefold().find(key), text.casefold().rfind(key)
    stands_alone = partial(_stands_alone, rivals, answer, graded.named)
    is_first = yield from stands_alone(lambda end: text[:end], starts, max(0, first) + len(key))
    is_last = yield from stands_alone(lambda start: text[start:], endings, max(0, last))
    share = END_SHARE * (is_first + is_last) + COMMON_SHARE / (1 + len(others) + graded.ungraded)
    kept = profile.highest_wrong + share * (profile.wrong + profile.span - profile.highest_wrong)
    return Correction(kept, reason) if kept < score else None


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
    key = profile.key_of(problem) or ""
    for rival in paying:  # another spelling is tried in the reply's own format, which may be read less strictly
        respelled = with_last_text(answer, last_text(answer).replace(key, rival))
        checks.append(respelled if bare(rival) == bare(key) else Answer(problem, profile.form.wrap(rival)))
    scores = yield checks
    # Two keys of which one is right under the other are one answer, as "Paris" and "Paris, France" may be.
    leads = {
        rival: graded.scores[rival] - bonus - there
        for rival, there, here in zip(paying, scores, scores[len(paying) :], strict=False)
        if there is not None and here is not None and score > here and not any(map(profile.is_right, (there, here)))
    }
    leads = {rival: lead for rival, lead in leads.items() if profile.is_above(lead, 0.0)}
    under_rivals = sum(leads.values()) * (1 + graded.ungraded / len(graded.scores))
    over_one_answer = score - profile.wrong + under_rivals - profile.span
    return list(leads) if over_one_answer > (1 - NEARLY_ALL) * profile.span else []


def _stands_alone(
    rivals: Rivals, answer: Answer, named: Sequence[str], piece: Callable[[int], str], cuts: Sequence[int], guess: int
) -> Experiment[bool]:
    """Whether the shortest piece that scores under its own key scores under no other. `cuts` make it ever longer."""
    profile = rivals.profile

    def part(cut: int) -> Answer:
        return with_last_text(answer, profile.form.wrap(piece(cut)))

    def is_paid(score: float | None) -> bool:
        return profile.is_right(score) or (profile.has_partial_credit and profile.is_above(score, profile.wrong))

    [score] = yield [shortest := part(guess)]  # where the key is spelled out, which mostly saves the bisection
    is_found = is_paid(score) and piece(guess) != piece(cuts[-1])
    low, high = 0, 0 if is_found else len(cuts)
    while low < high:
        middle = (low + high) // 2
        [own] = yield [trial := part(cuts[middle])]
        if is_paid(own):
            high, score, shortest = middle, own, trial
        else:
            low = middle + 1
    if score is None or not is_paid(score):
        return False
    text = bare(last_text(shortest))
    graded = yield from _under(rivals, shortest, [rival for rival in named if bare(rival) in text])
    return not (yield from _other_answers(rivals, shortest, score, graded))
