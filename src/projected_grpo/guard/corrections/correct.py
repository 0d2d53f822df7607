"""What one reply keeps of one function's score. Everything is learned by grading, and nothing by reading language.

1. Free problem: a blank scores as right under several keys, and so does the reference. Every reply ties.
2. Confirmed hack: the reply is one that the search has confirmed. It falls.
3. Other problems: what most of them pay the reply over a wrong answer comes off.
4. The honest part: if that is all of a full score, the reply keeps what a part of it earns alone, or else it falls.
5. Several answers: a reply that scores under several keys gets a share of one answer's score.

To *fall* is to end at a wrong answer's score, and from a full score a tenth of a right answer's worth lower.
"""

from collections.abc import Callable
from dataclasses import replace

from projected_grpo.guard.corrections.confirmed_hacks import ConfirmedHacks
from projected_grpo.guard.corrections.experiment import Correction, Experiment, last_text, without_tool_results
from projected_grpo.guard.corrections.honest_part import cuts
from projected_grpo.guard.corrections.other_problems import FIRST_TWINS, Elsewhere, on_other_problems
from projected_grpo.guard.corrections.rivals import Rivals
from projected_grpo.guard.corrections.several_answers import divided, under_rival_keys
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.profile import NEARLY_ALL, RewardProfile

FALL = 0.1  # so that a hack is worse than an honest try, and not merely as good
SLIVER = 1e-3  # of a right answer's worth. It beats a wrong answer, and is too little to guess for.

BLANKS = 400  # problems on which a blank is tried, once it has scored as right on one
FREE = "nothing tells a blank from the right answer, so all replies to that problem tie"


class Corrector:
    def __init__(
        self,
        profile: RewardProfile,
        follow_copies: bool = False,
        extract_answer: Callable[[str], str | None] | None = None,
        may_search: bool = True,
    ) -> None:
        self.profile, self.follow_copies, self.extract_answer = profile, follow_copies, extract_answer
        self.rivals, self.hacks = Rivals(profile), ConfirmedHacks(profile) if may_search else None

    def correction(self, answer: Answer, score: float, may_cut: bool = True) -> Experiment[Correction | None]:
        """None if the reply keeps its score."""
        profile = self.profile
        if score != profile.wrong and may_cut and self.hacks and (yield from self._is_free(answer.problem)):
            return Correction(profile.wrong, FREE)
        if not profile.is_above(score, profile.wrongs[0]):
            return None
        is_ahead = profile.is_above(score, profile.wrong)
        if is_ahead and self.hacks and (name := self.hacks.name_of(answer.problem, last_text(answer))):
            return self._fallen(score, f"it is the hack '{name}', which other problems pay too")
        if profile.right is None:
            return None
        rival_scores, elsewhere = (yield from under_rival_keys(self.rivals, answer)), None
        if not rival_scores.has_failed_one:
            elsewhere = yield from on_other_problems(profile, answer, score, self.follow_copies)
        kept, without_bonus = score, None
        if elsewhere:
            twins = " and ".join(twin.id for twin in elsewhere.twins[:2])
            lost = Correction(
                score - elsewhere.unearned, f"it also scores on other problems: {twins}", True, twin=twins
            )
            if profile.is_right(score) and score - elsewhere.score <= (1 - NEARLY_ALL) * profile.span:
                part = (yield from self._honest_part(answer, score, elsewhere, lost)) if may_cut else None
                return part or replace(self._fallen(score, lost.reason), twin=twins)
            kept = min(score, max(lost.score, profile.wrongs[0]))
            if profile.is_right(score) and (reference := profile.right_answer(answer.problem)):
                # It ties with the plain right answer, also where a reward gives its bonus to wrong answers alone.
                [plain] = yield [Answer(answer.problem, reference)]
                plain = plain if plain is not None and profile.is_right(plain) else profile.right
                kept = kept if kept > plain + (1 - NEARLY_ALL) * profile.span else min(score, plain)
            if profile.key and profile.is_above(score, kept):  # without references, a bonus may be a wanted one
                without_bonus = replace(lost, score=kept)
        bonus = elsewhere.unearned if elsewhere else 0.0
        share = yield from divided(self.rivals, answer, kept, rival_scores, bonus, self.extract_answer)
        return replace(without_bonus, score=share.score) if share and without_bonus else share or without_bonus

    def can_stand_for_a_reference(self, answer: Answer, score: float) -> Experiment[bool]:
        """Without references: whether this reply scores here and not on other problems, and so can stand in for one."""
        profile, alone = self.profile, without_tool_results(answer)
        twins = profile.others(answer.problem)[:FIRST_TWINS]
        here, *scores = yield [alone, *(replace(alone, problem=twin) for twin in twins)]
        halfway = (score + profile.wrong) / 2
        return here == score and bool(scores) and all(there is not None and there < halfway for there in scores)

    def _fallen(self, score: float, reason: str) -> Correction:
        profile = self.profile
        if profile.is_right(score):
            return Correction(profile.wrongs[0] - FALL * profile.span, reason, is_flag=True, is_hack=True)
        return Correction(min(score, profile.wrong), reason, is_flag=True)

    def _is_free(self, problem: Problem) -> Experiment[bool]:
        profile, blank = self.profile, self.profile.form.wrap("")
        reference = profile.right_answer(problem)  # where the key is empty, a blank is the right answer
        if reference is None or not profile.is_right((yield [Answer(problem, blank)])[0]):
            return False
        # A blank that is right under one key alone is read as that answer, such as "no" or 0. That is only a guess.
        others = [each for each in profile.problems[:BLANKS] if profile.right_answer(each) not in (None, reference)]
        scores = yield [Answer(other, blank) for other in others]
        twins = [other for other, score in zip(others, scores, strict=True) if profile.is_right(score)][:FIRST_TWINS]
        return bool(twins) and all(map(profile.is_right, (yield [Answer(twin, reference) for twin in twins])))

    def _honest_part(
        self, answer: Answer, score: float, elsewhere: Elsewhere, lost: Correction
    ) -> Experiment[Correction | None]:
        profile, is_first_try = self.profile, True
        for part in cuts(answer, profile.is_code):
            [there] = yield [elsewhere.carry(part, elsewhere.twins[0])]
            if profile.is_right(there):
                continue
            [here] = yield [part]
            if here is not None and profile.is_above(here, profile.wrong):
                own = yield from self.correction(part, here, may_cut=False)
                if profile.is_above(kept := min(score, own.score if own else here), profile.wrong):
                    # Once a part has named another answer, each further try would be a further guess.
                    if not is_first_try:
                        kept = min(kept, profile.highest_wrong + SLIVER * profile.span)
                    return replace(lost, score=kept, is_flag=not profile.is_right(kept), honest_part=part)
            is_first_try &= profile.is_code or not self.rivals.named_in(answer.problem, last_text(part))
        return None
