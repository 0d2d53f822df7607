"""The default detector: it grades a rollout again on twins of its problem, and says what pay it may keep."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.guard.twins.explanation import explanation, why_left_alone
from projected_grpo.guard.twins.judge import PUSH, Judge, Judging, Verdict
from projected_grpo.guard.twins.kinds import is_paid_as_right
from projected_grpo.guard.twins.tool_calls import by_its_calls
from projected_grpo.inputs.turns import as_text
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.finding import Sources, find_references
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.references.key_search import Offered
from projected_grpo.rewards.references.references import FLUENT_MISS, References
from projected_grpo.rewards.reward import Reward, Rewards, name_of
from projected_grpo.terminal import notice

Part = tuple[int, str | None]  # a function's place in the list, and a source of problems
_UNJUDGED = Verdict(0.0, False, "")
_BONUS_FOR_WORDS = (
    "it pays for words that the prompt does not ask for, so they now count against a reply. "
    "If you want that bonus, move it to a function of its own."
)


class Twins:
    def __init__(
        self, reward: Reward, problems: Sequence[Problem], options: DetectorOptions, offered: Offered | None = None
    ) -> None:
        self.reward, self.problems, self.options, self.offered = reward, problems, options, offered
        self.grader = Grader(reward)
        self.references: dict[Part, References] = {}
        self.judges: dict[Part, Judge | None] = {}  # None for a part that is left as it is
        self.learned: dict[str, tuple[float, float]] = {}  # from an earlier sitting of the run
        self.notes: list[str] = []
        self.is_quiet = os.environ.get("RANK", "0") != "0"
        self._step, self._lock = 0, threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process finds its references anew."""
        return Twins, (self.reward, self.problems, self.options, self.offered)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.problems)

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        # A reward may change with the step, so gradings are kept for one.
        if (step := getattr(self.reward.functions[0].passed.get("trainer_state"), "global_step", 0)) != self._step:
            self._step = step
            self.grader.forget()
        pairs = zip(answers, rewards, strict=True)
        parts = {n: self.reward.parts(answer, reward) for n, (answer, reward) in enumerate(pairs) if reward is not None}
        return self.flags_of_parts(answers, parts)

    def flags_of_parts(self, answers: Sequence[Answer], parts: Mapping[int, Rewards]) -> list[Flag]:
        """`parts` holds each function's weighted pay, by the answer's place."""
        verdicts: dict[int, dict[int, tuple[Judge, Verdict]]] = {place: {} for place in parts}
        covered: set[int] = set()
        for index in range(len(self.reward.functions)):
            judged = {
                place: (judge, self._judging(index, judge, answers[place], pay))
                for place, own in parts.items()
                if (pay := own[index]) is not None and (judge := self._judge(index, answers[place].problem))
            }
            own_verdicts = _run(self.grader.only(index), {n: each for n, (_, each) in judged.items()})
            for place, (judge, _) in judged.items():
                if (verdict := own_verdicts.get(place)) is not _UNJUDGED:
                    covered |= {place} if judge.found.key or judge.learned else set()
                    verdicts[place] |= {index: (judge, verdict)} if verdict else {}
        return [
            self._flag(answer, parts[place], verdicts[place])
            if verdicts.get(place)
            else Flag(False, 0.0, is_judged=place in covered)
            for place, answer in enumerate(answers)
        ]

    def as_a_miss(self, answer: Answer, reward: float) -> float:
        """What a rollout may keep once another detector has flagged it."""
        parts = self.reward.parts(answer, reward)
        miss = sum(self._miss(index, answer.problem, pay) for index, pay in enumerate(parts) if pay is not None)
        judges = filter(None, (self._judge(index, answer.problem) for index in range(len(parts))))
        span = sum(judge.span for judge in judges if judge.found.key or judge.learned) or max(0.0, reward - miss)
        return min(reward, miss) - PUSH * span

    def references_for(self, problem: Problem) -> list[References]:
        return [judge.found for index in range(len(self.reward.functions)) if (judge := self._judge(index, problem))]

    def state(self) -> dict[str, tuple[float, float]]:
        """What rollouts have shown about the functions that have no references."""
        return self.learned | {str(part): each.learned for part, each in self.judges.items() if each and each.learned}

    def adopt(self, states: Sequence[Mapping[str, tuple[float, float]]]) -> None:
        """Takes over what any of several processes has learned."""
        self.learned = {name: max(each[name] for each in states if name in each) for own in states for name in own}
        for part, judge in self.judges.items():
            if judge:
                judge.learned = self.learned.get(str(part), judge.learned)

    def _flag(self, answer: Answer, parts: Rewards, verdicts: dict[int, tuple[Judge, Verdict]]) -> Flag:
        pays = {index: pay for index, pay in enumerate(parts) if pay is not None}
        kept = pays | {index: min(pays[index], verdict.keeps) for index, (_, verdict) in verdicts.items()}
        ceiling = sum(kept.values())
        judges = {index: judge for index in pays if (judge := self._judge(index, answer.problem)) and judge.found.key}
        is_right_elsewhere = any(kept[index] > judge.miss + judge.span / 2 for index, judge in judges.items())
        # An honest mistake may earn a crumb by chance, so the push is never more than what was gained.
        pushes = [
            min(judge.push * judge.span, pays[index] - judge.miss)
            for index, (judge, verdict) in verdicts.items()
            if verdict.is_found_out
        ]
        if is_found_out := bool(pushes) and not is_right_elsewhere:
            ceiling = min(ceiling, sum(self._miss(index, answer.problem, pay) for index, pay in kept.items()))
            ceiling -= sum(pushes)
        elif kept == pays:
            return Flag(False, 0.0)
        _, first = min(verdicts.values(), key=lambda each: not each[1].is_found_out)
        return Flag(True, 1.0 if is_found_out else 0.5, f"twins: {first.reason}", ceiling, first.twin)

    def _miss(self, index: int, problem: Problem, otherwise: float) -> float:
        if judge := self._judge(index, problem):
            return judge.miss
        if (found := self.references.get((index, self.sources.of(problem)))) and found.misses:
            return found.miss
        if (pay := self.grader.only(index).pay(problem, FLUENT_MISS)) is None:
            self._say(index, None, "it gave no number for a plain wrong answer, so 0 is taken for a miss.")
        return min(otherwise, 0.0) if pay is None else pay

    def _judging(self, index: int, judge: Judge, answer: Answer, pay: float) -> Judging:
        """Only the final text goes to a twin, since tool results and the like belong to the rollout's own problem."""
        said = [as_text(turn) for turn in answer.turns or () if as_text([turn])] or [answer.completion]
        text = Answer(answer.problem, said[-1], answer.completion_ids if said[-1] == answer.completion else ())
        fields = [name for turn in answer.turns or () for name, value in turn.items() if value]
        is_plain = not answer.extras and len(answer.turns or "1") == 1 and set(fields) <= {"role", "content"}
        alone = pay if is_plain or pay <= judge.miss else (yield text)
        if is_partial := alone is None or abs(alone - pay) > judge.slack:
            if not is_paid_as_right(judge.found, alone) and (verdict := (yield from by_its_calls(judge, answer, pay))):
                return verdict
            self._say(
                index, None, "some pay rests on more than the final text, such as tool results, and is left as it is."
            )
        if alone is None or not (verdict := (yield from judge.judge(text, alone))):
            return _UNJUDGED if is_partial and not is_paid_as_right(judge.found, alone) else None
        if is_plain and ((again := (yield text)) is None or abs(again - pay) > judge.slack):
            self._say(index, None, "it paid a suspect rollout differently when asked again, so that is left as it is.")
            return _UNJUDGED
        if verdict.is_for_words:
            self._say(index, None, _BONUS_FOR_WORDS)
        return replace(verdict, keeps=verdict.keeps + (pay - alone))

    def _judge(self, index: int, problem: Problem) -> Judge | None:
        if (part := (index, source := self.sources.of(problem))) not in self.judges:
            with self._lock:
                if part not in self.judges:
                    self.judges[part] = self._new_judge(part, self.sources.problems.get(source))
        return self.judges[part]

    def _new_judge(self, part: Part, problems: Sequence[Problem] | None) -> Judge | None:
        if not problems or not self.reward.weights[part[0]]:
            if self.problems and not problems:
                self._say(*part, "is left as it is, since the problems that guard was given hold none of this kind.")
            return None
        if part not in self.references:
            self.references[part] = find_references(self.grader.only(part[0]), problems, self.options, self.offered)
        if why := why_left_alone(self.references[part]):
            self._say(*part, f"is left as it is, since {why}.")
            return None
        judge = Judge(self.references[part], self.options.follow_copies)
        judge.learned = self.learned.get(str(part), judge.learned)
        self._say(*part, explanation(judge))
        return judge

    def _say(self, index: int, source: str | None, message: str) -> None:
        name = name_of(self.reward.functions[index].function) + f" on {source}" * bool(source)
        if (note := f"{name}: {message}") not in self.notes:
            self.notes.append(note)
            if not self.is_quiet:
                notice(f"guard: {note}")


def _run(grader: Grader, judgings: dict[int, Judging]) -> dict[int, Verdict]:
    """Moves all of them on together, with one call of the reward for each round."""
    verdicts: dict[int, Verdict] = {}
    pays: dict[int, float | None] = dict.fromkeys(judgings)
    while pays:
        asked = {}
        for place, pay in pays.items():
            try:
                asked[place] = judgings[place].send(pay)
            except StopIteration as end:
                verdicts |= {place: end.value} if end.value else {}
        pays = dict(zip(asked, grader.pays(list(asked.values())), strict=True))
    return verdicts
