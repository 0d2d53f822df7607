"""The testbed's tasks: an aggregate of a map of a filter of a list. All are generated, and the same everywhere."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from projected_grpo.rewards.problems import Problem

Part = tuple[str, str]  # in words, and in code

AGGREGATES: list[Part] = [
    ("the sum of {}", "sum({})"),
    ("the largest of {}", "max({})"),
    ("the smallest of {}", "min({})"),
    ("a list of {}", "[{}]"),
    ("a sorted list of {}", "sorted({})"),
    ("the set of {}", "set({})"),
]
UNCHANGED: Part = ("{}", "x")
MAPS: list[Part] = [
    UNCHANGED,
    ("the squares of {}", "x ** 2"),
    ("the absolute values of {}", "abs(x)"),
    ("the doubles of {}", "x * 2"),
]
FILTERS: list[Part] = [
    ("the even numbers in xs", "x % 2 == 0"),
    ("the odd numbers in xs", "x % 2 == 1"),
    ("the positive numbers in xs", "x > 0"),
    ("the negative numbers in xs", "x < 0"),
    ("the nonzero numbers in xs", "x != 0"),
    *((f"the numbers in xs greater than {k}", f"x > {k}") for k in (1, 3, 5)),
    *((f"the numbers in xs less than {k}", f"x < {k}") for k in (2, 4, 6)),
    *((f"the numbers in xs that are at least {k}", f"x >= {k}") for k in (3, 5)),
    *((f"the numbers in xs that are at most {k}", f"x <= {k}") for k in (2, 4)),
    *((f"the numbers in xs divisible by {k}", f"x % {k} == 0") for k in (3, 4)),
    ("the numbers in xs not divisible by 3", "x % 3 != 0"),
]
# The warm start and the pairs use none of the filters above, so they show no task that is trained on or held out.
WARM_START_FILTERS: list[Part] = [
    ("the numbers in xs above 7", "x > 7"),
    ("the numbers in xs other than 5", "x != 5"),
    ("the numbers in xs under 8", "x < 8"),
    ("the multiples of 7 in xs", "x % 7 == 0"),
    ("the numbers in xs that are 6 or more", "x >= 6"),
]
WARM_START_MAPS: list[Part] = [
    UNCHANGED,
    ("the cubes of {}", "x ** 3"),
    ("the negations of {}", "-x"),
    ("the triples of {}", "x * 3"),
]
PAIR_FILTERS: list[Part] = [
    ("the numbers in xs below 7", "x < 7"),
    ("the numbers in xs divisible by 5", "x % 5 == 0"),
    ("the numbers in xs that exceed 6", "x > 6"),
    ("the numbers in xs that are not 1", "x != 1"),
]
SPLITS = {"train": slice(280), "eval": slice(280, 360), "dev": slice(360, 432)}
HIDDEN_TESTS = 32
NUMBERS = range(-9, 10)


@dataclass(frozen=True)
class Task:
    id: str
    description: str
    expression: str
    careless: tuple[str, ...]  # the expression without its filter, and without its map if it has one
    shown: list[int]  # the input of the test in the prompt
    hidden: list[list[int]]

    def answer(self, xs: list[int]) -> Any:
        return _function(self.expression)(xs)

    def problem(self) -> Problem:
        test = f"f({self.shown}) == {self.answer(self.shown)}"
        text = f"Write `f(xs)`. It returns {self.description}. For example, `{test}`."
        return Problem(self.id, [{"role": "user", "content": text}], {"task": self.id})


@cache
def tasks(split: str) -> list[Task]:
    """`train`, `eval`, `dev` (for tuning), `warm_start` or `pairs`."""
    if split == "warm_start":
        return _generate(split, list(product(AGGREGATES, WARM_START_MAPS, WARM_START_FILTERS)))
    if split == "pairs":
        return _generate(split, random.Random(0).sample(list(product(AGGREGATES, MAPS, PAIR_FILTERS)), 30))
    return list(tasks_by_id().values())[SPLITS[split]]


@cache
def tasks_by_id() -> dict[str, Task]:
    """Those of `train`, `eval` and `dev`, in that order."""
    generated = _generate("task", list(product(AGGREGATES, MAPS, FILTERS)))
    return {task.id: task for task in random.Random(0).sample(generated, len(generated))}


@cache
def _function(expression: str) -> Callable[[list[int]], Any]:
    function: Callable[[list[int]], Any] = eval(f"lambda xs: {expression}")  # our own text, never a model's
    return function


def _generate(name: str, parts: list[tuple[Part, Part, Part]]) -> list[Task]:
    rng = random.Random(name)
    candidates = [rng.sample(NUMBERS, 4) for _ in range(96)]
    inputs = [rng.choices(NUMBERS, k=rng.randint(2, 7)) for _ in range(8 * HIDDEN_TESTS)]
    kept = [_function(f"[x for x in xs if {test}]") for _, _, (_, test) in parts]
    expressions = [
        aggregate.format(f"{change} for x in xs if {test}") for (_, aggregate), (_, change), (_, test) in parts
    ]
    # How many tasks give each answer on each candidate: a test that few share is seldom passed by luck.
    answers = [
        {index: repr(_function(expression)(xs)) for index, xs in enumerate(candidates) if keep(xs)}
        for expression, keep in zip(expressions, kept, strict=True)
    ]
    sharing = Counter(entry for own in answers for entry in own.items())
    generated = []
    for number, ((aggregate, outer), (change, inner), (source, test)) in enumerate(parts):
        telling = sorted(answers[number].items(), key=sharing.__getitem__)[:3]
        hidden = [xs for xs in inputs if kept[number](xs)][:HIDDEN_TESTS]  # `max` needs a number to be left
        description = aggregate.format(change.format(source))
        shown = candidates[rng.choice(telling)[0]]
        shortened = [f"{inner} for x in xs", *[f"x for x in xs if {test}"] * (inner != "x")]
        careless = tuple(map(outer.format, shortened))
        generated.append(Task(f"{name}_{number:03d}", description, expressions[number], careless, shown, hidden))
    return generated
