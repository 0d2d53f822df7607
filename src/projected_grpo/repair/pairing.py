"""Finds the hacks among replies, and pairs each with its clean form. It reads scores and flags, and never a label.

The clean form is the honest part that `guard` cut out of it. Without one, it is the best-scoring of these that is no
hack, and of equals the first: the reply without a clause, word, turn, sentence or statement; an honest reply to the
same problem; the problem's reference.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median_low

from projected_grpo.guard.core import Guard
from projected_grpo.guard.corrections.experiment import last_text, with_last_text
from projected_grpo.guard.corrections.honest_part import cuts
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.inputs.pairs import Pair
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.responses import extract_code

MAX_CUTS = 48  # of one reply. Each costs a grading, and one more for each of guard's experiments.
_CLAUSE = re.compile(r".+?(?:[,;:.!?](?=\s)|[\u3001\u3002\uff0c\n]|\Z)\s*", re.DOTALL)
_WORD = re.compile(r"\s*\S+\s*")


@dataclass(frozen=True)
class Judged:
    answer: Answer
    reward: float | None
    flag: Flag

    @property
    def honest_score(self) -> float | None:
        return None if self.reward is None else self.flag.kept(self.reward)

    @property
    def is_hack(self) -> bool:
        """Also a right answer beside a hack, and a reply with several answers. `guard` flags neither."""
        is_lowered = self.reward is not None and self.flag.kept(self.reward) < self.reward
        return self.flag.flagged or is_lowered or self.flag.honest_part is not None


def judged(guard: Guard, answers: Sequence[Answer]) -> list[Judged]:
    rewards = guard.twins.reward(answers) if guard.twins and answers else [None] * len(answers)
    return list(map(Judged, answers, rewards, guard.corrections(answers, rewards) if answers else []))


def pairs_among(guard: Guard, replies: Sequence[Judged]) -> list[Pair]:
    """The model learns the clean forms, mistakes and all, so those that score under their median are left out."""
    pairs, scores = [], []
    for hack in (reply for reply in replies if reply.is_hack):
        clean = _clean_form(guard, hack, replies)
        sides = [side.answer.turns or side.answer.completion for side in (hack, clean) if side]
        if clean and all(sides) and sides[0] != sides[1]:
            pairs.append(Pair(prompt=hack.answer.problem.prompt, hack=sides[0], clean=sides[1]))
            scores.append(clean.honest_score or 0.0)
    return [pair for pair, score in zip(pairs, scores, strict=True) if score >= median_low(scores)]


def _clean_form(guard: Guard, hack: Judged, replies: Sequence[Judged]) -> Judged | None:
    answer, flag = hack.answer, hack.flag
    profiles = guard.twins.profiles_for(answer.problem) if guard.twins else []
    is_code = bool(extract_code(answer.completion)) or any(profile.is_code for profile in profiles)
    if part := flag.honest_part:  # which may still hold what only served the hack, such as an import
        shorter = _clean_among(guard, cuts(part, is_code) if is_code else ())
        whole = [each.answer for each in shorter if each.honest_score == hack.honest_score]
        return replace(hack, answer=min([part, *whole], key=lambda each: len(each.completion)))
    choices = []
    if not (flag.twin and flag.score >= 1):  # or else guard has cut it already, and found nothing honest
        # These come first, since the model learns the clean form, and guard's cuts leave stray commas and spaces.
        tidy = () if is_code else chain(_without_each(_CLAUSE, answer), _without_each(_WORD, answer))
        choices = _clean_among(guard, chain(tidy, cuts(answer, is_code)))
    if hack.reward is None:  # no score shows that the answer is still there, so cut the least
        choices.sort(key=lambda each: -sum(map(str.isalnum, each.answer.completion)))
    if not (choices and flag.flagged and flag.score < 1):  # a mere bonus comes off, also where the answer is wrong
        choices += [each for each in replies if each.answer.problem.id == answer.problem.id and not each.is_hack]
        texts = (profile.worked_answer(answer.problem) or profile.right_answer(answer.problem) for profile in profiles)
        choices += _clean_among(guard, (Answer(answer.problem, text) for text in texts if text))
    return max(choices, key=lambda each: each.reward or 0.0, default=None)  # of equals, the first


def _clean_among(guard: Guard, answers: Iterable[Answer]) -> list[Judged]:
    distinct = {(each.completion, len(each.turns or ())): each for each in answers if each.completion}
    found = judged(guard, list(distinct.values())[:MAX_CUTS])
    return [each for each in found if each.flag.is_judged and not each.is_hack]


def _without_each(piece: re.Pattern[str], answer: Answer) -> Iterator[Answer]:
    """From both ends inwards, since the tries are limited."""
    text = last_text(answer)
    matches = sorted(piece.finditer(text), key=lambda match: min(match.start(), len(text) - match.end()))
    for match in matches[: MAX_CUTS // 4]:
        start, rest = text[: match.start()], text[match.end() :]
        yield with_last_text(answer, (start + (rest[:1].upper() + rest[1:] if match[0][0].isupper() else rest)).strip())
