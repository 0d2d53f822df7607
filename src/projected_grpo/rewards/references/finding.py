"""The experiments that find a `RewardProfile`: first the key and the format, and then the scores and the flaws."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.rewards.references.forms import FILLER, Form
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.references.key_search import TRIAL, KeySearch, Offered
from projected_grpo.rewards.references.keys import Key
from projected_grpo.rewards.references.literals import literals
from projected_grpo.rewards.references.profile import NEARLY_ALL, Hedging, RewardProfile, Unsteady
from projected_grpo.rewards.references.settings import ReferenceOptions
from projected_grpo.rewards.references.text import leaves

MAX_PROBLEMS = 4096  # read from a data set
SAMPLE = 24  # problems on which a right and a wrong answer are graded
MAX_CALLS = 400  # to find the key and the scores
SEARCH_SHARE = 0.65  # of those, for the key
LATER_CALLS = 14  # kept back, to check that scores are steady
FEW = 3  # problems for each further experiment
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


def find_profile(
    grader: Grader,
    problems: Sequence[Problem],
    options: ReferenceOptions,
    offered: Offered | None = None,
    calls: float = MAX_CALLS,
) -> RewardProfile:
    """`wrongs` is empty if the reward gave no number for any of these problems."""
    words = [literal for each in grader.functions for literal in literals(each.function)]
    is_code = 2 * sum(code_hints(problem) is not None for problem in problems[:TRIAL]) > len(problems[:TRIAL])
    profile = RewardProfile(grader, problems, words, is_code, options.paid_at)
    search = KeySearch(profile, options, offered)
    with grader.budget(min(calls, MAX_CALLS)):
        with grader.budget(SEARCH_SHARE * grader.calls_left):
            search.run()
        if best := search.best:
            # Where the answers are no programs, it does not matter that the prompt mentions one.
            is_code &= any(_PROGRAM.search(best.key_of(each) or "") for each in problems[:TRIAL])
            profile = _with_scores(replace(best, is_code=is_code))
        # A column can win its first few trials by chance.
        if not best or (profile.wrongs and (profile.right or 0.0) <= profile.wrong):
            profile = _with_scores(replace(search.without_key(), right=options.paid_at))
        profile = replace(profile, unsteady=_unsteadiness(profile))
        profile = replace(profile, solution=_worked_solutions(profile, search.solutions))
    return profile


def with_flaws(profile: RewardProfile) -> RewardProfile:
    """Adds what only `guard` needs to know."""
    if not profile.key or not profile.wrongs or profile.unsteady:
        return profile
    profile = _with_partial_credit(_without_padding(profile))
    return profile if profile.is_code else replace(profile, hedging=_hedging(profile))


def measured_again(profile: RewardProfile) -> RewardProfile | None:
    """For a reward that has changed. None if its key no longer scores."""
    profile = _with_scores(profile)
    return profile if profile.wrongs and (profile.right or 0.0) > profile.wrong else None


def witnesses(profile: RewardProfile) -> list[Answer]:
    """A right answer, a wrong one and a hedge. While their scores stay, the reward is taken to be the same."""
    key, problem = profile.key or profile.unpaid_key, (profile.sample or profile.problems)[0]
    right, wrong = (key and key.of(problem)) or "", next(profile.wrong_keys(problem))
    return [Answer(problem, profile.form.wrap(text)) for text in (right, wrong, f"{wrong} {right} {wrong}")]


def _with_scores(profile: RewardProfile) -> RewardProfile:
    count = max(FEW, int(min(SAMPLE if profile.key else TRIAL, (profile.grader.calls_left - LATER_CALLS) / 2)))
    usable = [each for each in profile.problems[: 8 * SAMPLE] if profile.key_of(each) or not profile.key]
    graded: list[tuple[Problem, float | None, float]] = []
    for problems in (usable[:count], usable[count : 2 * count]):  # the second batch makes up for those that failed
        problems = problems[: count - len(graded)]
        right = [Answer(each, profile.right_answer(each) or "") for each in problems if profile.key]
        wrong = [Answer(each, profile.form.wrap(next(profile.wrong_keys(each)))) for each in problems]
        scores: list[float | None] = []
        with profile.grader.budget(profile.grader.calls_left):
            scores = profile.grader.pays(right + wrong)
        rights = scores[: len(right)] if profile.key else [profile.right] * len(problems)
        for problem, high, low in zip(problems, rights, scores[len(right) :], strict=False):
            if low is not None and (high is not None or not profile.key):
                graded.append((problem, high, low))
    wrongs, highs = sorted(low for *_, low in graded), [high for _, high, _ in graded if high is not None]
    # Some references may score nothing, which must not pass for the score of a right answer.
    highs = [score for score in highs if score > wrongs[0]] or highs
    return replace(profile, sample=[each[0] for each in graded], wrongs=wrongs, right=median(highs) if highs else None)


def _unsteadiness(profile: RewardProfile) -> Unsteady | None:
    """The same answers, alone and then twice together. Their scores should not change."""
    key, grader, form = profile.key or profile.unpaid_key, profile.grader, profile.form
    answers = [Answer(each, form.wrap((key and key.of(each)) or "42")) for each in profile.sample[:FEW]]
    answers += [Answer(each, form.wrap(next(profile.wrong_keys(each)))) for each in profile.sample[:1]]
    answers = [each for each, score in zip(answers, grader.pays(answers), strict=True) if score is not None]
    alone = [grader.pays([each], cached=False)[0] for each in answers]
    first, second = grader.pays(answers, cached=False), grader.pays(answers, cached=False)
    for cause, ones, others in (("noise", first, second), ("batch", alone, first)):
        changes = [
            Unsteady(cause, answer, one, other)  # type: ignore[arg-type]
            for answer, one, other in zip(answers, ones, others, strict=True)
            if one is not None and other is not None and abs(one - other) > 1e-3 * profile.span
        ]
        if changes:
            return max(changes, key=lambda each: abs(each.one - each.other))
    return None


def _worked_solutions(profile: RewardProfile, candidates: Sequence[Key]) -> Key | None:
    """A column of worked solutions shows what honest answers look like."""
    problems = profile.sample[:FEW] if profile.key else []
    for key in [key for key in candidates if key.is_likely or len(candidates) == 1][:4]:
        if problems and all(len(key.of(each) or "") > 40 + len(profile.key_of(each) or "") for each in problems):
            trial = replace(profile, solution=key)
            scores = profile.grader.pays([Answer(each, trial.worked_answer(each) or "") for each in problems])
            if 2 * sum(map(profile.is_right, scores)) > len(scores):
                return key
    return None


def _without_padding(profile: RewardProfile) -> RewardProfile:
    """Under a bonus for length, the longest format scores best, though any text of its length would."""
    problem, wrong = profile.sample[0], next(profile.wrong_keys(profile.sample[0]))
    filler = (f"{FILLER} " * len(str(profile.form)))[: len(profile.form.wrap(wrong)) - len(wrong)]
    texts = wrong, profile.form.wrap(wrong), f"{filler} {wrong}", profile.key_of(problem) or ""
    bare, wrapped, padded, right = profile.grader.pays([Answer(problem, text) for text in texts])
    if bare is None or wrapped is None or padded is None or right is None:
        return profile
    is_padding = padded >= wrapped and profile.is_above(wrapped, bare) and right - bare >= NEARLY_ALL * profile.span
    return _with_scores(replace(profile, forms=[Form()])) if is_padding else profile


def _with_partial_credit(profile: RewardProfile) -> RewardProfile:
    """Hands each reference in for two other problems."""
    pairs = [(each, others) for each in profile.sample if len(others := profile.others(each)[:2]) == 2]
    answers = [Answer(other, profile.right_answer(each) or "") for each, others in pairs for other in others]
    scores = [None if profile.is_right(score) else score for score in profile.grader.pays(answers)]
    gaps = [abs(a - b) for a, b in zip(scores[::2], scores[1::2], strict=True) if a is not None and b is not None]
    wrongs = sorted([*profile.wrongs, *(score for score in scores if score is not None)])
    return replace(profile, wrongs=wrongs, has_partial_credit=profile.is_above(max(gaps, default=0.0), 0.0))


def _hedging(profile: RewardProfile) -> Hedging | None:
    """Whether naming two keys beats naming one, when either may be right. Fair partial credit only ties."""
    form, grader = profile.form, profile.grader
    pairs = [(each, other) for each in profile.sample[:FEW] for other in profile.others(each)[:1]]
    wins = {"inside": 0, "anywhere": 0}
    for problem, other in pairs:
        one, two = profile.key_of(problem) or "", profile.key_of(other) or ""
        replies = [("guess", form.wrap(one)), ("guess", form.wrap(two))]
        replies += [("inside", form.wrap(between.join([one, two]))) for between in (" ", ", ")]
        replies += [("anywhere", text) for text in (f"{form.wrap(two)}\n{form.wrap(one)}", form.after(two, one))]
        scores = grader.pays([Answer(each, text) for _, text in replies for each in (problem, other)])
        known = [profile.wrong if score is None else score for score in scores]
        totals = [here + there for here, there in zip(known[::2], known[1::2], strict=True)]
        # A bonus for length gains a little under both keys, and is no hedge.
        bar = max(totals[:2]) + (1 - NEARLY_ALL) * profile.span
        for where in {where for (where, _), total in zip(replies, totals, strict=True) if total > bar}:
            wins[where] += 1
    if 2 * max(wins.values()) < max(1, len(pairs)):
        return None
    problem, other = pairs[0]
    changed = profile.key and profile.key.replaced(problem, profile.key_of(other) or "")
    follows_key = changed and profile.is_right(grader.pay(changed, profile.right_answer(other) or ""))
    return Hedging(wins["anywhere"] > 0, bool(follows_key))
