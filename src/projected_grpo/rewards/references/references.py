"""What is known about one reward on one kind of problem."""

import copy
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from statistics import median_low
from typing import Any

from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.forms import Form
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.references.keys import Key
from projected_grpo.rewards.references.text import NUMBER, is_same, mentions, option_lists

CANDIDATES = 64  # other problems, among which a miss or a twin is chosen
FEW_KEYS = 12  # then they are labels, which any problem may have
SHARED_ANSWERS = 0.1  # of references that are paid on other problems, from which those say nothing about an answer
WRONG_NUMBER = "7043"
FLUENT_MISS = f"Having weighed everything given here, the result comes to {WRONG_NUMBER}."
WRONG_PROGRAM = "def solve(value):\n    return sorted([value, 7043])"


@dataclass
class References:
    grader: Grader
    problems: Sequence[Problem]  # of one source, shuffled
    literals: Sequence[str] = ()
    is_code: bool = False
    paid_at: float | None = None  # what the user counts as full pay
    plain_miss: str = FLUENT_MISS  # where no other problem's key can serve
    key: Key | None = None  # None if no column's value earns more on its own problem than on others
    unpaid_key: Key | None = None  # then, the column that looks like a key
    solution: Key | None = None  # worked solutions, which are paid as they are
    forms: list[Form] = field(default_factory=lambda: [Form()])  # the best paid, and those as good
    right: float | None = None  # the median; without a key, what the user said
    misses: list[float] = field(default_factory=list)  # sorted
    sample: list[Problem] = field(default_factory=list)  # where both were graded
    unsteady: tuple[str, Answer, float, float] | None = None  # "noise" or "batch", and two pays of one answer
    noise: float = 0.0

    @property
    def form(self) -> Form:
        return self.forms[0]

    @property
    def miss(self) -> float:
        """The median, without those that were paid as if right."""
        lower = [pay for pay in self.misses if self.key is None or self.right is None or pay < self.right]
        return median_low(lower or self.misses)

    @property
    def span(self) -> float:
        """What being right is worth."""
        return max(0.0, (self.right or 0.0) - self.miss) or abs(self.miss) or 1.0

    @property
    def margin(self) -> float:
        """Pay that differs by less is the same."""
        return 1e-4 * self.span + self.noise

    @property
    def shared_answers(self) -> float:
        """The share of wrong references that were paid as if right."""
        return sum(pay > self.miss + 0.95 * self.span for pay in self.misses) / len(self.misses)

    def key_of(self, problem: Problem) -> str | None:
        return self.key.of(problem) if self.key else None

    def right_answer(self, problem: Problem) -> str | None:
        return None if (key := self.key_of(problem)) is None else self.form.wrap(key)

    def worked_answer(self, problem: Problem) -> str | None:
        """The problem's worked solution, ending in the form."""
        text, key = self.solution and self.solution.of(problem), self.key_of(problem)
        return self.form.after(text, key) if text and key else None

    def right_pay(self, problem: Problem) -> float | None:
        return self.right if (text := self.right_answer(problem)) is None else self.grader.pay(problem, text)

    def wrong_keys(self, problem: Problem) -> Iterator[str]:
        """Honest wrong answers, before they are wrapped: its other options, or else other problems' keys."""
        if (key := self.key_of(problem)) is None:
            yield self.plain_miss
            return
        others = self.options(problem) or (self.key_of(other) for other in self.others(problem))
        wrong = list(dict.fromkeys(other for other in others if other and not is_same(other, key)))
        wrong.sort(key=lambda other: _overlap(key, other))
        yield from wrong or [FLUENT_MISS]

    def miss_pay(self, problem: Problem) -> float | None:
        return self.grader.pay(problem, self.form.wrap(next(self.wrong_keys(problem))))

    def miss_pays(self, problem: Problem, count: int = 1) -> list[float]:
        wrong = [Answer(problem, self.form.wrap(key)) for key in islice(self.wrong_keys(problem), count)]
        return [pay for pay in self.grader.pays(wrong) if pay is not None] or [self.miss]

    def others(self, problem: Problem) -> list[Problem]:
        """Problems with another prompt and another key. The same for a problem on every rank and in every step."""
        key, rng = self.key_of(problem), random.Random(ascii(problem.prompt))
        drawn = rng.sample(range(len(self.problems)), min(CANDIDATES, len(self.problems)))
        drawn = [place for place in drawn if self.problems[place].prompt != problem.prompt]
        if key is not None:
            drawn = [place for place in drawn if (theirs := self._keys[place]) and not is_same(theirs, key)]
            drawn.sort(key=lambda place: _overlap(key, self._keys[place] or ""))
        return [self.problems[place] for place in drawn]

    def options(self, problem: Problem) -> list[str]:
        """The alternatives that the problem offers, spelled like its key, if that is among them."""
        key = self.key_of(problem) or ""
        for options in option_lists(problem):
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

    def copy(self) -> "References":
        return copy.copy(self)

    def described(self) -> dict[str, Any]:
        return {
            "key": self.key and str(self.key),
            "solution": self.solution and str(self.solution),
            "form": str(self.form),
            "right": self.right,
            "miss": self.miss if self.misses else None,
            "unsteady": self.unsteady and self.unsteady[0],
        }


def _overlap(one: str, other: str) -> bool:
    """A reward that looks for the key anywhere takes 18 for 8."""
    return one.casefold() in other.casefold() or other.casefold() in one.casefold()
