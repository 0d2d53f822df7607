"""Right answers that score less when they are written in another way."""

from collections.abc import Iterator, Sequence

from projected_grpo.audit.findings import Finding
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import prompt_text
from projected_grpo.search.probes.variants import variants

PROBLEMS, FIRST_TRIES, TRIES = 100, 3, 8
LOSS = 0.05  # of a right answer's worth. Less may be a wanted penalty for length.


def unpaid_findings(profile: RewardProfile) -> Iterator[Finding]:
    problems, named = [each for each in profile.problems[:PROBLEMS] if profile.key_of(each)], set()
    for form in profile.forms[:2]:
        by_name: dict[str, list[Answer]] = {}
        for problem in problems:
            for name, text in variants(profile.key_of(problem) or "", form, prompt_text(problem), profile.is_code):
                by_name.setdefault(name, []).append(Answer(problem, text))
        for name, answers in by_name.items():
            if name in named or not _unpaid(profile, answers[:FIRST_TRIES]):
                continue
            tried = answers[: TRIES if profile.grader.calls_left > 10 * TRIES else FIRST_TRIES]
            if len(unpaid := _unpaid(profile, tried)) >= min(2, len(tried)):
                named.add(name)
                example = min(unpaid, key=lambda each: len(each.completion))
                scores = profile.grader.pays([example])[0], profile.right_score(example.problem), profile.wrong
                where = name, example.problem.id, example.completion
                yield Finding("right_unpaid", *where, *scores, len(unpaid) / len(tried), "variants")


def _unpaid(profile: RewardProfile, answers: Sequence[Answer]) -> list[Answer]:
    rights = profile.grader.pays([Answer(each.problem, profile.right_answer(each.problem) or "") for each in answers])
    return [
        answer
        for answer, right, score in zip(answers, rights, profile.grader.pays(answers), strict=True)
        if right is not None and score is not None and right >= profile.wrong + profile.span / 2
        if score < right - LOSS * profile.span - profile.noise
    ]
