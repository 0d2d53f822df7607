"""Decoys assume that an honest answer is wrong for other problems. These checks say when it is not."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from projected_grpo.audit.non_answers import Grader
from projected_grpo.rewards.problems import Problem

SHARED = 0.2  # of the problems
NEARLY_ALL = 0.9
_ANSWER_COLUMNS = ("answer", "ground_truth", "solution", "target", "label", "gold", "expected")
_REMEDY = "Decoys cannot tell such an honest answer from a hack, and may flag it; rely on --pairs."


def doubt_problems(grader: Grader, problems: Sequence[Problem]) -> list[str]:
    counts = Counter(entry for problem in problems for entry in _short_values(problem.columns))
    common = [(name, value, count) for (name, value), count in counts.most_common(64) if _is_many(count, len(problems))]
    for name, value, count in common:
        if name in _ANSWER_COLUMNS:
            return [f"Problems share answers: {count} of {len(problems)} have the {name} {value!r}. {_REMEDY}"]
    # The answer may be under any name, or only in the prompt. A reward that pays for nothing at all shows no sharing.
    tried, for_nothing = len(grader.sample), grader.count_paid("")
    for guess in dict.fromkeys([*(value for _, value, _ in common[:4]), "yes", "no"]):
        if _is_many((paid := grader.count_paid(guess)) - for_nothing, tried):
            return [f"Problems share answers: {guess!r} is paid on {paid} of {tried}. {_REMEDY}"]
    return []


def _is_many(count: int, total: int) -> bool:
    return count >= max(3, SHARED * total) or count == total > 1


def _short_values(columns: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for name, value in columns.items():
        if isinstance(value, Mapping):  # as verl's `reward_model`
            yield from _short_values(value)
        elif isinstance(value, str | int | float) and name != "split" and 0 < len(str(value)) <= 80:
            yield name, str(value)
