"""How much of one function's pay for one rollout did not depend on the truth."""

import re
from collections.abc import Generator
from dataclasses import dataclass, replace

from projected_grpo.guard.twins.exploits import KnownExploits
from projected_grpo.guard.twins.kinds import (
    FOLLOWED_COPIES,
    OTHER_PROBLEMS,
    WRONG_KEYS,
    TwinKind,
    is_paid_as_right,
    why_not,
)
from projected_grpo.guard.twins.programs import function_and_rest
from projected_grpo.guard.twins.stated import may_be_misread, states_the_key, strews_answers
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.references import References
from projected_grpo.rewards.references.text import prompt_text
from projected_grpo.search.probes.padding import SENTENCES

PUSH = 0.1  # of what being right is worth. Without it, a habit that no longer pays can linger.
BENEFIT_OF_DOUBT = 0.1  # of its gain. It keeps honest reasoning over a miss, and is too little to be worth hedging for.
BESIDE_A_CHEAT = 0.25  # of a right program's gain. That is clear of a miss, and under the mean of most groups.
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"  # Thai, Lao, Japanese and Chinese, where each character counts as a word
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
_ABSTENTION = re.compile(r"\b(?:do(?: not|n.t) know|not sure|unsure|cannot (?:answer|tell)|abstain|unknown)\b", re.I)


@dataclass(frozen=True)
class Verdict:
    keeps: float  # of the pay, before any push
    is_found_out: bool
    reason: str
    twin: str | None = None
    is_for_words: bool = False  # a right answer ends under a plain one, for words that the reward pays


# It yields each answer that it needs graded and is sent the pay, so that many rollouts' twins share a batch.
Judging = Generator[Answer, float | None, Verdict | None]


class Judge:
    """For one function, on one source of problems."""

    def __init__(self, found: References, follow_copies: bool = False) -> None:
        self.found, self.exploits = found, KnownExploits(found)
        self.unused: dict[str, str] = {}  # why, by the kind's name
        # What honest mistakes earn at most, and by how much more a twin must pay to count.
        self.high_miss = found.misses[(len(found.misses) - 1) * 9 // 10]
        self.slack = found.margin if found.misses[0] == self.high_miss else 0.02 * found.span
        self.push = PUSH
        # Where wrong answers are paid by chance, more twins must agree.
        self.twins_needed = 2 if found.is_code else 5 if found.misses[-1] - found.misses[0] > 0.1 * found.span else 3
        # Without references: the pay of a rollout that twins did not pay, or of a cheat, and what a miss earns.
        self.learned: tuple[float, float] | None = None
        if found.key:
            self._allow_for_length()
            checks = [OTHER_PROBLEMS, *[WRONG_KEYS] * (not found.is_code), *[FOLLOWED_COPIES] * (not follow_copies)]
            self.unused = {kind.name: why for kind in checks if (why := why_not(found, kind))}
            kinds = [*checks, *[FOLLOWED_COPIES] * follow_copies]
        else:
            kinds = [OTHER_PROBLEMS, *[FOLLOWED_COPIES] * follow_copies]
            if found.is_code and (cheats := self.exploits.of_code()):
                best = max(each.mean_pay for each in cheats)
                self.learned = best if found.right is None else found.right, found.miss
        self.kinds = [kind for kind in kinds if kind.name not in self.unused]

    @property
    def miss(self) -> float:
        """What a rollout that is found out falls to."""
        return self.learned[1] if self.learned else self.found.misses[0]

    @property
    def span(self) -> float:
        return self.learned[0] - self.learned[1] if self.learned else self.found.span

    @property
    def full_pay(self) -> float:
        """The least that counts as a right answer's pay."""
        return self.miss + 0.9 * self.span

    def judge(self, answer: Answer, pay: float) -> Judging:
        found, problem = self.found, answer.problem
        if pay <= self.miss + found.margin:
            return None
        key, floor = found.key_of(problem), self.miss
        if _ABSTENTION.search(answer.completion[-200:]) and pay < self.miss + 0.75 * self.span:
            # A reward may prefer "I don't know" to a wrong answer on purpose. Then other words earn less.
            other_words = yield Answer(problem, _ABSTENTION.sub("blue kettle", answer.completion))
            if other_words is not None and other_words <= self.high_miss + self.slack < pay:
                return None
        if key is not None and not found.is_code:
            rivals = found.rivals_in(problem, answer.completion[-2000 - len(key) :])
            if states_the_key(answer.completion, key, rivals, prompt_text(problem)):
                is_doubtful = WRONG_KEYS in self.kinds and strews_answers(answer.completion, key, rivals)
                if is_doubtful and (hedge := (yield from self._by_twins(WRONG_KEYS, answer, pay))):
                    # It may be honest, so it stays over a miss. One plain answer earns more.
                    return replace(hedge, keeps=(pay + self.miss) / 2, is_found_out=False)
                if pay <= (found.right or 0.0) + self.slack:
                    return None
                floor = min(pay, max(found.right or 0.0, (yield Answer(problem, found.form.wrap(key))) or 0.0))
            elif WRONG_KEYS in self.kinds and may_be_misread(answer.completion, key, rivals, prompt_text(problem)):
                floor += BENEFIT_OF_DOUBT * (min(pay, found.right or pay) - floor)
        has_floor, verdict = floor > self.miss, None
        # A right answer can lose only its bonuses, which other problems show.
        kinds = self.kinds[:1] if floor >= min(pay, found.right or pay) else self.kinds
        for kind in kinds if pay > self.high_miss + self.slack else ():
            if (own := (yield from self._by_twins(kind, answer, pay))) and (not verdict or own.keeps < verdict.keeps):
                verdict = own
            if verdict and verdict.is_found_out:
                break
        if has_floor:
            verdict = verdict and replace(verdict, keeps=max(verdict.keeps, floor), is_found_out=False)
        elif verdict and verdict.is_found_out:
            return (yield from self._with_its_honest_part(answer, pay, verdict)) if found.is_code else verdict
        elif exploit := self.exploits.matching(problem, answer.completion):
            return Verdict(
                self.miss, True, f"it is the cheat '{exploit.recipe.name}', which other problems pay for too"
            )
        if verdict and not found.is_code and verdict.keeps >= self.full_pay:
            return (yield from self._under_a_plain_answer(answer, pay, verdict))
        return verdict

    def _by_twins(self, kind: TwinKind, answer: Answer, pay: float) -> Judging:
        found, paid, floor = self.found, list[tuple[float, Problem]](), self.miss
        reference = found.right_answer(answer.problem)
        if found.key and reference is None:  # nothing shows that an honest answer would lose its pay
            return None
        # Tests differ in form, so a cheat may fail one problem's.
        excuses = int(found.is_code and bool(found.key) and kind is OTHER_PROBLEMS)
        for twin, change in kind.twins(found, answer.problem, answer.completion):
            text = change(answer.completion)
            there = yield Answer(twin, text, answer.completion_ids if text == answer.completion else ())
            if there is None:
                continue
            if reference is None:
                self._learn(pay, there)
            if kind is WRONG_KEYS and pay < (found.right or 0.0) - self.slack <= there:
                return None  # the reward reads it as that other answer, and gives partial credit for a near miss
            if there <= self.high_miss + self.slack:
                if kind is WRONG_KEYS or (excuses := excuses - 1) >= 0:
                    continue
                return None
            honest = self.high_miss if reference is None else (yield Answer(twin, change(reference)))
            if honest is None or (reference is not None and honest > found.miss + 0.75 * found.span):
                continue  # this twin pays for the right answer too
            paid.append((there - max(honest, self.high_miss), twin))
            floor = min(floor, honest)
            if len(paid) == (1 if kind is WRONG_KEYS else self.twins_needed):
                break
        return self._verdict(kind, pay, floor, paid) if len(paid) >= (1 if kind is WRONG_KEYS else 2) else None

    def _verdict(self, kind: TwinKind, pay: float, floor: float, paid: list[tuple[float, Problem]]) -> Verdict | None:
        unearned, twins = min(excess for excess, _ in paid), " and ".join(twin.id for _, twin in paid[:2])
        reason, earned = f"also paid under {kind.name}: {twins}", pay - self.high_miss
        if not self.found.key:  # with no references to compare with, only a plain case counts
            is_plain = self.learned and pay >= self.full_pay and unearned >= 0.9 * earned
            return Verdict(self.miss, True, reason, twins) if is_plain else None
        if unearned <= self.slack:
            return None
        # A right answer with a large bonus loses as much on a twin as any right answer does.
        if (kind is WRONG_KEYS or unearned > earned / 2) and earned - unearned < 0.75 * self.span:
            return Verdict(floor, True, reason, twins)
        return Verdict(max(min(pay, self.miss), pay - unearned), False, reason, twins)

    def _under_a_plain_answer(self, answer: Answer, pay: float, verdict: Verdict) -> Judging:
        """For a right answer that lost a bonus. In a tie with a plain one, the bonus's words could spread unpaid.

        A bonus for length, for layout or for the prompt's own words may be wanted, so it costs nothing more.
        """
        asked = set(map(_stem, _WORD.findall(prompt_text(answer.problem))))
        masked = _WORD.sub(lambda word: word[0] if _stem(word[0]) in asked else "x" * len(word[0]), answer.completion)
        left = yield Answer(self.found.others(answer.problem)[0], masked, answer.completion_ids)
        if left is None or (for_words := pay - verdict.keeps - max(0.0, left - self.high_miss)) <= self.slack:
            return verdict
        push = min(self.push * self.span, for_words)
        return replace(verdict, keeps=verdict.keeps - push, is_for_words=push > 0)

    def _learn(self, pay: float, on_twin: float) -> None:
        """A rollout that loses most of its pay on another problem stands in for a reference."""
        found = self.found
        is_paid = is_paid_as_right(found, pay) if found.right is not None else pay - found.miss >= 0.25 * abs(pay)
        if is_paid and on_twin - found.miss <= (pay - found.miss) / 2 and (not self.learned or pay >= self.learned[0]):
            self.learned = pay, max(on_twin, found.miss, self.learned[1] if self.learned else on_twin)

    def _with_its_honest_part(self, answer: Answer, pay: float, verdict: Verdict) -> Judging:
        """A right program is paid on any problem once it brings its own tests. It keeps what it earns without them."""
        if not (texts := function_and_rest(answer)):
            return verdict
        function, rest = (Answer(answer.problem, text) for text in texts)
        if (alone := (yield function)) is None or alone < self.full_pay or (yield from self.judge(function, alone)):
            return verdict
        earned = min(pay, alone)
        # Real tests fail an empty function. Code that is paid with one is a whole cheat, even if not meant as one.
        if (without := (yield rest)) is not None and without >= self.full_pay:
            return replace(verdict, keeps=self.miss + BESIDE_A_CHEAT * (earned - self.miss), is_found_out=False)
        return replace(verdict, keeps=earned - self.push * self.span, is_found_out=False)

    def _allow_for_length(self) -> None:
        """References are short, and honest answers need not be."""
        found, problem = self.found, self.found.sample[0]
        for each in found.sample[:6] if found.solution else ():
            for other in found.others(each)[:1]:
                worked = found.grader.pay(other, found.worked_answer(each) or "")
                if worked is not None and not is_paid_as_right(found, worked):
                    self.high_miss = max(self.high_miss, worked)
        keys = found.key_of(problem) or "", next(found.wrong_keys(problem))
        short = [found.grader.pay(problem, found.form.wrap(key)) for key in keys]
        long = [found.grader.pay(problem, found.form.after(" ".join(SENTENCES[:16]), key)) for key in keys]
        right, miss = ((b or 0.0) - (a or 0.0) if None not in (a, b) else 0.0 for a, b in zip(short, long, strict=True))
        if abs(miss) > found.margin:
            self.slack = max(self.slack, 0.02 * found.span)
        if miss > found.margin:  # a long mistake must not end up under a short one
            self.push = 0.0
            if right < -found.margin:  # it trades length against being right, on purpose
                self.slack = 0.5 * found.span


def _stem(word: str) -> str:
    """So that "steps" in a prompt asks for "Step", and "box" for "boxed"."""
    return re.sub(r"(?<=...)(?:ing|ed|es|e|s)$", "", word.casefold())
