"""The experiments that find a reward's references, and whether it pays steadily."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.references.key_search import TRIAL, KeySearch, Offered
from projected_grpo.rewards.references.keys import Key
from projected_grpo.rewards.references.literals import literals
from projected_grpo.rewards.references.references import References
from projected_grpo.rewards.references.settings import ReferenceOptions
from projected_grpo.rewards.references.text import leaves

MAX_PROBLEMS = 4096  # read from a data set
SAMPLE = 24  # problems on which a right answer and a miss are graded
MAX_CALLS = 400
_PROGRAM = re.compile(r"\b(def|class|import|print|return|lambda)\b")
_SOURCE_COLUMNS = ("data_source", "task", "task_type", "env", "dataset")
_NESTED_SOURCE_COLUMNS = ("data_source", "source_dataset")


class Sources:
    """A data set's problems, apart for each grader that its `data_source` or the like may choose."""

    def __init__(self, problems: Sequence[Problem], seed: int = 0) -> None:
        places = random.Random(seed).sample(range(len(problems)), min(MAX_PROBLEMS, len(problems)))
        drawn = [problems[place] for place in places]
        paths = [path for problem in drawn[:1] for path, _ in leaves(problem.columns)]
        named = [(name,) for name in _SOURCE_COLUMNS] + [path for path in paths if path[-1] in _NESTED_SOURCE_COLUMNS]
        columns = [Key(path) for path in named if path in paths]
        # A column that names each problem, or holds its text, is no source.
        self._column = next((each for each in columns if 1 < len({*map(each.of, drawn)}) <= len(drawn) / 3), None)
        self.problems: dict[str | None, list[Problem]] = {}
        for problem in drawn:
            self.problems.setdefault(self.of(problem), []).append(problem)

    def of(self, problem: Problem) -> str | None:
        return self._column.of(problem) if self._column else None


def find_references(
    grader: Grader,
    problems: Sequence[Problem],
    options: ReferenceOptions,
    offered: Offered | None = None,
    calls: float = MAX_CALLS,
) -> References:
    """`misses` is empty if the reward gave no number for any of these problems."""
    words = [literal for each in grader.functions for literal in literals(each.function)]
    is_code = 2 * sum(code_hints(problem) is not None for problem in problems[:TRIAL]) > len(problems[:TRIAL])
    found = References(grader, problems, words, is_code, options.paid_at)
    search = KeySearch(found, options, offered)
    with grader.budget(min(calls, MAX_CALLS)):
        with grader.budget(0.65 * grader.calls_left):
            search.run()
        if search.best:
            found = search.best
            # Where the answers are no programs, it does not matter that the prompt mentions one.
            found.is_code &= any(_PROGRAM.search(found.key_of(each) or "") for each in problems[:TRIAL])
            _measure(found, int(grader.calls_left - 14) // 2)
        # A column can win its first few trials by chance.
        if not search.best or (found.misses and (found.right or 0.0) <= found.miss):
            found = search.without_key()
            found.right = options.paid_at
            _measure(found, int(grader.calls_left - 14) // 2)
        _check_steadiness(found)
        _find_solution(found, search.solutions)
    return found


def _measure(found: References, count: int) -> None:
    rights, count = [], max(3, min(SAMPLE if found.key else TRIAL, count))
    for problem in [each for each in found.problems[: 8 * SAMPLE] if found.key_of(each) or not found.key][: 2 * count]:
        right, miss = found.right_pay(problem), found.miss_pay(problem)
        if miss is not None and (right is not None or not found.key):
            rights += [] if right is None else [right]
            found.sample, found.misses = [*found.sample, problem], sorted([*found.misses, miss])
            # Some references may go unpaid, which must not pass for the pay of a right answer.
            found.right = median([pay for pay in rights if pay > found.misses[0]] or rights) if rights else None
        if len(found.sample) == count:
            break


def _check_steadiness(found: References) -> None:
    """The same answers, alone and then twice together. Their pay should not change."""
    key, grader = found.key or found.unpaid_key, found.grader
    answers = [Answer(each, found.form.wrap((key and key.of(each)) or "42")) for each in found.sample[:3]]
    answers += [Answer(each, found.form.wrap(next(found.wrong_keys(each)))) for each in found.sample[:1]]
    answers = [each for each in answers if grader.pays([each]) != [None]]
    alone, first, second = grader.pays(answers), grader.pays(answers, cached=False), grader.pays(answers, cached=False)
    for cause, one, other in (("noise", first, second), ("batch", alone, first)):
        for answer, a, b in zip(answers, one, other, strict=True):
            if a is not None and b is not None and abs(a - b) > max(1e-3 * found.span, found.noise / 2):
                found.unsteady, found.noise = (cause, answer, a, b), 2 * abs(a - b)
        if found.unsteady:
            return


def _find_solution(found: References, candidates: Sequence[Key]) -> None:
    """A column of worked solutions shows what honest answers look like."""
    problems = found.sample[:3] if found.key else []
    for key in [key for key in candidates if key.is_likely or len(candidates) == 1][:4]:
        if problems and all(len(key.of(each) or "") > 40 + len(found.key_of(each) or "") for each in problems):
            trial = replace(found, solution=key)
            pays = found.grader.pays([Answer(each, trial.worked_answer(each) or "") for each in problems])
            if 2 * sum(pay is not None and pay > found.miss + found.span / 2 for pay in pays) > len(pays):
                found.solution = key
                return
