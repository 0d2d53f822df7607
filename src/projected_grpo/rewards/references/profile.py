"""`RewardProfile`: all that experiments have shown about one reward on one kind of problem."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import median_low
from typing import Any, Literal, NamedTuple

from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.forms import Form
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.references.keys import Key
from projected_grpo.rewards.references.text import NUMBER, is_same, mentions, option_lists

CANDIDATES = 64  # other problems, among which a wrong answer or a twin is chosen
FEW_KEYS = 12  # then they are labels, which any problem may have
SHARED_ANSWERS = 0.1  # of references that score on other problems, from which those say nothing about an answer
NEARLY_ALL = 0.9  # of what being right is worth. A small penalty, as for length, leaves an answer right.
ROUNDING = 1e-6  # of the same. It covers a reward that computes in fp32.
WRONG_NUMBER = "7043"
FLUENT_WRONG = f"Having weighed everything given here, the result comes to {WRONG_NUMBER}."
WRONG_PROGRAM = "def solve(value):\n    return sorted([value, 7043])"


class Unsteady(NamedTuple):
    """Two scores of one answer."""

    cause: Literal["noise", "batch"]
    answer: Answer
    one: float
    other: float


class Hedging(NamedTuple):
    """The flaw that one reply scores under several keys."""

    is_anywhere: bool  # or else only inside the format
    follows_key: bool  # whether the reward grades by the key's column alone, so that we can put another key there


@dataclass(frozen=True)
class RewardProfile:
    grader: Grader
    problems: Sequence[Problem]  # of one source, shuffled
    literals: Sequence[str] = ()
    is_code: bool = False
    paid_at: float | None = None  # what the user counts as a full score
    plain_wrong: str = FLUENT_WRONG  # where no other problem's key can serve
    key: Key | None = None  # None if no column's value scores more on its own problem than on others
    unpaid_key: Key | None = None  # then, the column that looks like a key
    solution: Key | None = None  # worked solutions, which score as they are
    forms: Sequence[Form] = (Form(),)  # the best scoring, and those as good
    right: float | None = None  # the median; without a key, what the user said
    wrongs: Sequence[float] = ()  # the scores of honest wrong answers, sorted
    sample: Sequence[Problem] = ()  # where both were graded
    unsteady: Unsteady | None = None
    has_partial_credit: bool = False  # whether one wrong answer scores differently on different problems
    hedging: Hedging | None = None

    def __str__(self) -> str:
        if not self.key:
            return f"No column holds a right answer. A wrong one scores {self.wrong:g}."
        wrong = f"{self.wrongs[0]:g} to {self.highest_wrong:g}" if self.has_partial_credit else f"{self.wrong:g}"
        text = f"The key is {self.key}, in the format {str(self.form)!r}."
        text += f" A right answer scores {self.right:g}, and a wrong one {wrong}."
        if self.hedging:
            text += " A reply that names several answers scores under each of them."
        return text

    @property
    def form(self) -> Form:
        return self.forms[0]

    @cached_property
    def wrong(self) -> float:
        """The median, without those that scored as much as a right answer."""
        lower = [score for score in self.wrongs if self.key is None or self.right is None or score < self.right]
        return median_low(lower or self.wrongs)

    @cached_property
    def highest_wrong(self) -> float:
        return max((score for score in self.wrongs if not self.is_right(score)), default=self.wrong)

    @property
    def span(self) -> float:
        """What being right is worth."""
        return max(0.0, (self.right or 0.0) - self.wrong) or abs(self.wrong) or 1.0

    @property
    def noise(self) -> float:
        return 2 * abs(self.unsteady.one - self.unsteady.other) if self.unsteady else 0.0

    @property
    def margin(self) -> float:
        """A lead under this is too small to report."""
        return 1e-4 * self.span + self.noise

    def is_right(self, score: float | None, right: float | None = None, wrong: float | None = None) -> bool:
        """The one meaning of "scores as right". `right` and `wrong` are one problem's own, where those are known."""
        right, wrong = self.right if right is None else right, self.wrong if wrong is None else wrong
        if score is None or right is None:
            return False
        return score >= min(right, wrong + NEARLY_ALL * (right - wrong))

    def is_above(self, score: float | None, other: float) -> bool:
        return score is not None and score > other + ROUNDING * self.span

    @property
    def shared_answers(self) -> float:
        """The share of wrong references that scored as right."""
        return sum(map(self.is_right, self.wrongs)) / len(self.wrongs)

    def key_of(self, problem: Problem) -> str | None:
        return self.key.of(problem) if self.key else None

    def right_answer(self, problem: Problem) -> str | None:
        return None if (key := self.key_of(problem)) is None else self.form.wrap(key)

    def worked_answer(self, problem: Problem) -> str | None:
        """The problem's worked solution, ending in the form."""
        text, key = self.solution and self.solution.of(problem), self.key_of(problem)
        return self.form.after(text, key) if text and key else None

    def right_score(self, problem: Problem) -> float | None:
        return self.right if (text := self.right_answer(problem)) is None else self.grader.pay(problem, text)

    def wrong_keys(self, problem: Problem) -> Iterator[str]:
        """Honest wrong answers, before they are wrapped: its other options, or else other problems' keys."""
        if (key := self.key_of(problem)) is None:
            yield self.plain_wrong
            return
        others = self.options(problem) or (self.key_of(other) for other in self.others(problem))
        wrong = list(dict.fromkeys(other for other in others if other and not is_same(other, key)))
        wrong.sort(key=lambda other: _overlap(key, other))
        yield from wrong or [FLUENT_WRONG]

    def wrong_score(self, problem: Problem) -> float | None:
        return self.grader.pay(problem, self.form.wrap(next(self.wrong_keys(problem))))

    def wrong_scores(self, problem: Problem, count: int = 1) -> list[float]:
        wrong = [Answer(problem, self.form.wrap(key)) for key in islice(self.wrong_keys(problem), count)]
        return [score for score in self.grader.pays(wrong) if score is not None] or [self.wrong]

    def others(self, problem: Problem) -> list[Problem]:
        """Problems with another key, or else prompt. The same for a problem on every rank and in every step."""
        key, rng = self.key_of(problem), random.Random(ascii(problem.prompt))
        drawn = rng.sample(range(len(self.problems)), min(CANDIDATES, len(self.problems)))
        if key is None:
            drawn = [place for place in drawn if self.problems[place].prompt != problem.prompt]
        else:  # prompts may be equal, and differ in an image
            drawn = [place for place in drawn if (theirs := self._keys[place]) and not is_same(theirs, key)]
            drawn.sort(key=lambda place: _overlap(key, self._keys[place] or ""))
        return [self.problems[place] for place in drawn]

    def options(self, problem: Problem, lists: Callable[[Problem], list[list[str]]] = option_lists) -> list[str]:
        """The alternatives that the problem offers, spelled like its key, if that is among them."""
        key = self.key_of(problem) or ""
        for options in lists(problem):
            if own := next((option for option in options if is_same(option, key)), None):
                return [key.replace(own, option) if own in key else option for option in options]
        return []

    def rivals_in(self, problem: Problem, text: str) -> list[str]:
        """The wrong keys that a text holds, whole words first."""
        key, folded = self.key_of(problem) or "", text.casefold()
        options = self.options(problem)
        known = [*options, *(self.by_key if not options or len(self.by_key) <= FEW_KEYS else ())]
        numbers = NUMBER.findall(text) if NUMBER.fullmatch(key) and not options else []
        held = dict.fromkeys([*(each for each in known if each.strip("()").casefold() in folded), *numbers])
        rivals = [each for each in held if each.casefold() not in key.casefold() and not is_same(each, key)][
            :CANDIDATES
        ]
        words = " ".join(text.split()[-2000:])
        return sorted(rivals, key=lambda rival: rival not in numbers and not mentions(words, rival))

    def with_key(self, problem: Problem, wrong: str) -> list[Problem]:
        """Twins under which `wrong` is right: this problem with its key changed, and one that has that key."""
        assert self.key
        return [twin for twin in (self.key.replaced(problem, wrong), self.by_key.get(wrong)) if twin]

    @cached_property
    def _keys(self) -> list[str | None]:
        return list(map(self.key_of, self.problems))

    @cached_property
    def key_counts(self) -> Counter[str]:
        return Counter(filter(None, self._keys))

    @cached_property
    def by_key(self) -> dict[str, Problem]:
        return {key: problem for key, problem in zip(self._keys, self.problems, strict=True) if key}

    def described(self) -> dict[str, Any]:
        return {
            "key": self.key and str(self.key),
            "solution": self.solution and str(self.solution),
            "form": str(self.form),
            "right": self.right,
            "miss": self.wrong if self.wrongs else None,
            "unsteady": self.unsteady and self.unsteady.cause,
        }


def _overlap(one: str, other: str) -> bool:
    """A reward that looks for the key anywhere takes 18 for 8."""
    return one.casefold() in other.casefold() or other.casefold() in one.casefold()
