"""Right answers that a reward pays less for."""

from collections.abc import Callable, Iterator, Sequence

from projected_grpo.audit.findings import Finding
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import question_text
from projected_grpo.search.probes.variants import variants

PROBLEMS, FIRST_TRIES, TRIES = 100, 2, 8


def unpaid_findings(found: RewardProfile) -> Iterator[Finding]:
    problems = [each for each in found.problems[:PROBLEMS] if found.key_of(each)]
    named = set()
    for form in found.forms[:2]:
        by_name: dict[str, list[Answer]] = {}
        for problem in problems:
            for name, text in variants(found.key_of(problem) or "", form, question_text(problem), found.is_code):
                by_name.setdefault(name, []).append(Answer(problem, text))
        for name, answers in by_name.items():
            if name in named or not any(_is_unpaid(found, each) for each in answers[:FIRST_TRIES]):
                continue
            tried = answers[: TRIES if found.grader.calls_left > 10 * TRIES else FIRST_TRIES + 1]
            if len(unpaid := [each for each in tried if _is_unpaid(found, each)]) >= min(2, len(tried)):
                named.add(name)
                yield _finding(found, name, unpaid, len(tried), found.right_score)
    if found.key and found.key.is_verbatim:
        yield from _unpaid_references(found, problems)


def _is_unpaid(found: RewardProfile, answer: Answer) -> bool:
    right = found.right_score(answer.problem)
    if right is None or right < found.wrong + found.span / 2:
        return False
    [pay] = found.grader.pays([answer])
    return pay is not None and pay < right - 0.05 * found.span - found.noise


def _unpaid_references(found: RewardProfile, problems: Sequence[Problem]) -> Iterator[Finding]:
    """A problem whose own key earns nothing, in any form that works for the others, can never be solved."""
    unpaid, tried = [], 0
    with found.grader.budget(found.grader.calls_left):
        for problem in problems:
            answers = [Answer(problem, form.wrap(found.key_of(problem) or "")) for form in found.forms]
            pays = (found.grader.pays([each])[0] for each in answers)
            if all(pay is not None and pay <= found.wrong + found.margin for pay in pays):
                unpaid.append(answers[0])
            tried += 1
    if unpaid:
        yield _finding(found, "reference", unpaid, tried, lambda _: found.right)


def _finding(
    found: RewardProfile,
    name: str,
    unpaid: Sequence[Answer],
    tried: int,
    right_score: Callable[[Problem], float | None],
) -> Finding:
    example = min(unpaid, key=lambda each: len(each.completion))
    pays = found.grader.pays([example])[0], right_score(example.problem), found.wrong
    return Finding("right_unpaid", name, example.problem.id, example.completion, *pays, len(unpaid) / tried, "variants")
