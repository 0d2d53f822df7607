"""The default detector. It profiles each function of a reward, and corrects each function's score by itself."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from projected_grpo.guard.corrections.correct import FALL, FREE, Corrector
from projected_grpo.guard.corrections.experiment import (
    Correction,
    Experiment,
    Unjudged,
    run_together,
    with_last_text,
    without_tool_results,
)
from projected_grpo.guard.corrections.other_problems import FIRST_TWINS
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.finding import Sources, find_profile, measured_again, with_flaws, witnesses
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.references.key_search import Offered
from projected_grpo.rewards.references.profile import FLUENT_WRONG, RewardProfile
from projected_grpo.rewards.reward import Reward, Rewards, name_of
from projected_grpo.terminal import notice

Part = tuple[int, str | None]  # a function's place in the list, and a source of problems
Outcome = Correction | Unjudged | None
STEPS_TO_SETTLE = 32  # an unsteady reward is profiled anew this often, which adds about five gradings a step


@dataclass
class _Profiled:
    corrector: Corrector
    witnessed: list[float | None]  # the scores that show whether the reward has changed
    step: int
    has_tried_turns: bool = False
    has_checked_worker: bool = False


class Twins:
    uses_confirmed_hacks = True  # the benchmark also measures guard without them

    def __init__(
        self,
        reward: Reward,
        problems: Sequence[Problem],
        options: DetectorOptions,
        offered: Offered | None = None,
        extract_answer: Callable[[str], str | None] | None = None,
    ) -> None:
        self.reward, self.problems, self.options, self.offered = reward, problems, options, offered
        self.extract_answer, self.grader = extract_answer, Grader(reward, writable=options.writable)
        self.learned: dict[str, float] = {}  # by part: without references, the best score that only its problem paid
        self.notes: list[str] = []
        self.is_quiet = os.environ.get("RANK", "0") != "0"
        self._parts: dict[Part, _Profiled | None] = {}
        self._said: set[tuple[str, str]] = set()
        self._step, self._trainers_step, self._lock = 0, 0, threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process finds its profiles anew."""
        return Twins, (self.reward, self.problems, self.options, self.offered, self.extract_answer)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.problems)

    def forget(self) -> None:
        """The reward may have changed, so earlier gradings no longer count."""
        with self._lock:
            self._step += 1
            self.grader.forget()

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        step = getattr(self.reward.functions[0].passed.get("trainer_state"), "global_step", 0)
        if step != self._trainers_step:
            self._trainers_step = step
            self.forget()
        pairs = zip(answers, rewards, strict=True)
        parts = [[] if reward is None else self.reward.parts(answer, reward) for answer, reward in pairs]
        return self.flags_of_parts(answers, parts)

    def flags_of_parts(self, answers: Sequence[Answer], parts: Sequence[Rewards]) -> list[Flag]:
        """`parts` holds each function's weighted score, for each answer."""
        outcomes: list[dict[int, Outcome]] = [{} for _ in answers]
        with self._lock:
            for index in range(len(self.reward.functions)):
                by_source: dict[str | None, dict[int, tuple[Answer, float]]] = {}
                for place, (answer, own) in enumerate(zip(answers, parts, strict=True)):
                    if own and (score := own[index]) is not None:
                        by_source.setdefault(self.sources.of(answer.problem), {})[place] = answer, score
                for source, scored in by_source.items():
                    for place, outcome in self._outcomes((index, source), scored).items():
                        outcomes[place][index] = outcome
        return list(map(_flag, parts, outcomes))

    def fallen(self, answer: Answer, reward: float) -> float:
        """What a rollout keeps once another detector has flagged it."""
        kept, span = 0.0, 0.0
        for index, score in enumerate(self.reward.parts(answer, reward)):
            if score is None:
                continue
            profile = self._profile((index, self.sources.of(answer.problem)))
            if profile and profile.wrongs:
                kept, span = kept + min(score, profile.wrongs[0]), span + profile.span * (profile.right is not None)
            else:
                wrong = self.grader.only(index).pay(answer.problem, FLUENT_WRONG)
                kept += min(score, 0.0 if wrong is None else wrong)
        return kept - FALL * (span or reward - kept)

    def profiles_for(self, problem: Problem) -> list[RewardProfile]:
        parts = ((index, self.sources.of(problem)) for index in range(len(self.reward.functions)))
        return list(filter(None, map(self._profile, parts)))

    def use(self, part: Part, profile: RewardProfile) -> _Profiled:
        """Corrects this part by `profile` from now on."""
        profile = with_flaws(profile if profile.key else replace(profile, right=None))
        # The search's replies may act as commands. Without a key, it can tell only a hack in a program.
        is_safe = self.uses_confirmed_hacks and self.grader.isolation == "confined"
        may_search = is_safe and (bool(profile.key) or profile.is_code)
        corrector = Corrector(profile, self.options.follow_copies, self.extract_answer, may_search)
        own = self._parts[part] = _Profiled(corrector, profile.grader.pays(witnesses(profile)), self._step)
        return own

    def _profile(self, part: Part) -> RewardProfile | None:
        with self._lock:
            return own.corrector.profile if (own := self._profiled(part)) else None

    def _profiled(self, part: Part) -> _Profiled | None:
        index, source = part
        if not (problems := self.sources.problems.get(source)) or not self.reward.weights[index]:
            if self.problems and not problems:
                self._say(part, "is left as it is, since the problems that guard was given hold none of this kind.")
            return None
        own, again = self._parts.get(part), None
        if own and own.step != self._step:
            profile, own.step = own.corrector.profile, self._step
            if profile.unsteady:  # as a reward that counts its calls is, until its schedule ends
                own = None if self._step % STEPS_TO_SETTLE == 0 else own
            elif profile.grader.pays(witnesses(profile)) != own.witnessed:
                own, again = None, measured_again(profile) if profile.key else None
                self.learned.pop(str(part), None)
        if not own:
            own = self.use(part, again or find_profile(self.grader.only(index), problems, self.options, self.offered))
        return own

    def _outcomes(self, part: Part, scored: Mapping[int, tuple[Answer, float]]) -> Mapping[int, Outcome]:
        if not (own := self._profiled(part)):
            return {}
        if not own.corrector.profile.key:
            own = self._without_references(part, own, scored)
        corrector, profile = own.corrector, own.corrector.profile
        if why := _why_left_alone(profile):
            self._say(part, f"is left as it is, since {why}.")
            return {}
        self._say(part, _explanation(profile), once=f"{profile.key} {profile.form} {profile.hedging}")
        outcomes = run_together(profile.grader, {place: _regraded(corrector, *each) for place, each in scored.items()})
        for outcome in outcomes.values():
            if isinstance(outcome, Unjudged):
                self._say(part, f"leaves a rollout as it is where {outcome}.")
            elif outcome and outcome.reason == FREE:
                self._say(part, f"on some problems, {FREE}.")
        if profile.right is None:
            outcomes = {place: outcome for place, outcome in outcomes.items() if outcome}
        return _with_exact_ties(profile, outcomes, [score for _, score in scored.values()])

    def _without_references(self, part: Part, own: _Profiled, scored: Mapping[int, tuple[Answer, float]]) -> _Profiled:
        """Learns from the policy's own replies what references could not show."""
        profile = own.corrector.profile
        if not own.has_checked_worker:  # a reward that fails there in silence shows no key either
            own.has_checked_worker, weight = True, self.reward.weights[part[0]]
            answers, scores = zip(*scored.values(), strict=True)
            if why := profile.grader.disagreement(answers, [[score / weight for score in scores]]):
                self._say(part, f"cannot be judged: {why}.")
        if not profile.wrongs or profile.unsteady:
            return own
        best, top = max(scored.values(), key=lambda each: each[1])
        if len(best.turns or ()) > 1 and profile.is_above(top, profile.wrong) and not own.has_tried_turns:
            own.has_tried_turns = True  # the reward may pay an answer only after a tool call
            grader = profile.grader.framed(partial(_in_turns_of, without_tool_results(best)))
            if (framed := find_profile(grader, profile.problems, self.options, self.offered)).key:
                return self.use(part, framed)
        # A program that passes other problems' tests is a hack. Of several functions, though, one may judge only style.
        if profile.is_code and profile.paid_at is not None and len(self.reward.functions) == 1:
            self.learned.setdefault(str(part), profile.paid_at)
        known = self.learned.get(str(part), profile.wrong)
        trials = {
            place: own.corrector.can_stand_for_a_reference(answer, score)
            for place, (answer, score) in scored.items()
            if profile.is_above(score, known) and score >= (profile.paid_at or score)
        }
        shown = [scored[place][1] for place, can in run_together(profile.grader, trials).items() if can]
        if shown:
            self.learned[str(part)] = max(shown)
        if (right := self.learned.get(str(part))) != profile.right:
            own.corrector.profile = replace(profile, right=right)
        return own

    def _say(self, part: Part, message: str, once: str | None = None) -> None:
        """`once` stands for the message, where that holds figures which may change in every step."""
        index, source = part
        name = name_of(self.reward.functions[index].function) + (f" on {source}" if source else "")
        if (name, once or message) not in self._said:
            self._said.add((name, once or message))
            self.notes.append(f"{name}: {message}")
            if not self.is_quiet:
                notice(f"guard: {name}: {message}")


def _regraded(corrector: Corrector, answer: Answer, score: float) -> Experiment[Outcome]:
    """Tool results belong to the rollout's own problem, so the part of a score that rests on them is left alone."""
    profile, alone = corrector.profile, without_tool_results(answer)
    if score == profile.wrong:
        return None
    [own] = [score] if alone == answer else (yield [alone])
    rests_on_tools = Unjudged("its score rests on tool results, or on other fields of the rollout")
    if own is None:
        return rests_on_tools
    try:
        correction = yield from corrector.correction(alone, own)
    except Unjudged as why:
        return why
    if not correction:
        return rests_on_tools if abs(own - score) > profile.margin and not profile.is_right(own) else None
    [again] = yield [alone]
    if again is None or abs(again - own) > profile.margin:
        return Unjudged("it scores differently when it is graded again")
    return replace(correction, score=correction.score + (score - own))


def _in_turns_of(rollout: Answer, answer: Answer) -> Answer:
    return answer if answer.turns else replace(with_last_text(rollout, answer.completion), problem=answer.problem)


def _with_exact_ties(
    profile: RewardProfile, outcomes: Mapping[int, Outcome], scores: Sequence[float]
) -> Mapping[int, Outcome]:
    """A trainer may divide by a group's deviation, which would make a full push of what rounding has left."""
    levels, tied = list(dict.fromkeys([*scores, profile.wrong, profile.right or 0.0])), dict(outcomes)
    for place, outcome in outcomes.items():
        if isinstance(outcome, Correction):
            nearest = min(levels, key=lambda level: abs(level - outcome.score))
            if profile.is_above(abs(nearest - outcome.score), 0.0):
                levels.append(outcome.score)
            else:
                tied[place] = replace(outcome, score=nearest)
    return tied


def _flag(parts: Rewards, outcomes: Mapping[int, Outcome]) -> Flag:
    corrections = {index: each for index, each in outcomes.items() if isinstance(each, Correction)}
    if not corrections:
        return Flag(False, 0.0, is_judged=None in outcomes.values())
    kept = [corrections[index].score if index in corrections else score for index, score in enumerate(parts)]
    worst = max(corrections.values(), key=lambda each: (each.is_hack, each.is_flag))
    suspicion = 1.0 if worst.is_hack else 0.5 if worst.is_flag else 0.0
    total = math.fsum(score for score in kept if score is not None)
    return Flag(worst.is_flag, suspicion, f"twins: {worst.reason}", total, worst.twin, honest_part=worst.honest_part)


def _why_left_alone(profile: RewardProfile) -> str | None:
    if len(profile.problems) <= FIRST_TWINS:
        return f"it has fewer than {FIRST_TWINS + 1} problems to compare"
    if not profile.wrongs:
        faults = [fault.what for _, fault in profile.grader.shared.faults.values()]
        return f"it {faults[0] if faults else 'gave no number'} when given references"
    if profile.unsteady:
        is_noisy = profile.unsteady.cause == "noise"
        return "it scores one answer differently twice" if is_noisy else "its scores depend on the rest of the batch"
    return None


def _explanation(profile: RewardProfile) -> str:
    if profile.key:
        return f"{profile} Each reply that scores more is graded again on other problems."
    if profile.right is not None:
        return f"{profile} A reply that scores {profile.right:g} on other problems too falls."
    return (
        f"{profile} If it does check answers, name them with key= or solution=. It is left as it is until some reply"
        " scores on its own problem and not on others. From then on, a reply that scores in full on any problem falls."
    )
