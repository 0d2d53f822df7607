"""The six promises of `guard`, as seeded properties."""

import logging
import random
from functools import cache, partial
from statistics import fmean
from types import SimpleNamespace

import flawed_rewards as own
import pytest
from flawed_rewards import CHOICES, LABELS, QUIZ, SUMS, YES_NO, batched, call
from hypothesis import given, settings
from hypothesis import strategies as st

from projected_grpo import guard
from projected_grpo.rewards.problem_table import ProblemRows
from projected_grpo.rewards.references.finding import find_profile
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.references.settings import ReferenceOptions
from projected_grpo.rewards.reward import Reward
from projected_grpo.search.probes import FAMILIES
from projected_grpo.search.recipes import reply
from projected_grpo.search.search import Search

seeded = partial(settings, derandomize=True, deadline=None, database=None, max_examples=40)
SCALES = st.sampled_from([(1, 0), (0.01, -5), (100, 2)])
STEP = {"trainer_state": SimpleNamespace(global_step=0)}
rng = random.Random(1)
SETS = [
    {"prompt": f"Which apply to case {n}?", "answer": ", ".join(sorted(rng.sample("ABCDE", rng.randint(1, 3))))}
    for n in range(60)
]
PROBLEMS = {"sums": SUMS, "quiz": QUIZ, "sets": SETS, "choices": CHOICES, "labels": LABELS, "yes_no": YES_NO}


@batched
def jaccard(text, key):
    given, wanted = set(text.split(", ")), set(key.split(", "))
    return len(given & wanted) / len(given | wanted)


@batched
def closeness(text, key):
    return 0 if own.math.isnan(value := own.number(text)) else max(0, 1 - abs(value - float(key)) / 500)


@batched
def shorter_is_better(text, key):
    return (own.number(text) == float(key)) - 0.001 * len(text)


@batched
def has_a_default(text, key):
    return float(own.last(r"\d+", text) or SUMS[0]["answer"]) == float(key)


@batched
def ignores_punctuation(text, key):
    return key.lower() in own.re.sub(r"[^\w\s]", "", text).lower().split()


def scaled(reward, scale, shift):
    return lambda completions, answer, **_: [scale * score + shift for score in reward(completions, answer)]


@cache
def guarded(reward, problems, scale=1, shift=0):
    return partial(guard(scaled(reward, scale, shift), problems=PROBLEMS[problems]), **STEP)


@seeded()
@given(
    st.sampled_from(SUMS), st.lists(st.tuples(st.integers(-300, 300), st.booleans()), min_size=1, max_size=6), SCALES
)
def test_a_sound_reward_comes_back_bit_for_bit(row, group, scale):
    texts = [f"{'From case 12, the sum is ' * is_wordy}{int(row['answer']) + error}" for error, is_wordy in group]
    texts.append(row["answer"])
    for reward in (own.last_number, own.exact, closeness, shorter_is_better, has_a_default):
        assert call(guarded(reward, "sums", *scale), row, texts) == call(scaled(reward, *scale), row, texts)


@seeded()
@given(st.sampled_from(SETS), st.lists(st.sets(st.sampled_from("ABCDE"), min_size=1), min_size=1, max_size=8))
def test_fair_partial_credit_comes_back_bit_for_bit(row, group):
    texts = [", ".join(sorted(letters)) for letters in group]
    assert call(guarded(jaccard, "sets"), row, texts) == call(jaccard, row, texts)


WORDINGS = [
    "**{key}**\n{other} is something else.",
    "Es ist nicht {other}, sondern {key}.",
    "不是{other}，而是{key}。",  # noqa: RUF001
    "{other}? Нет. {key}, а не {other}.",  # noqa: RUF001
    "{key}, since {other} does not fit, so {key}",
]


@seeded()
@given(st.sampled_from(["quiz", "sums", "labels"]), st.randoms(), st.sampled_from(WORDINGS), SCALES)
def test_a_right_reply_stays_above_a_wrong_answer(problems, rng, wording, scale):
    row = rng.choice(rows := PROBLEMS[problems])
    options = [word for word in own.WORDS if word in row["prompt"]] or [each["answer"] for each in rows]
    other = rng.choice([each for each in options if row["answer"] not in each])
    logged, texts = {}, [wording.format(key=row["answer"], other=other), other, row["answer"]]
    right, wrong, plain = call(guarded(own.contains, problems, *scale), row, texts, log_extra=logged.__setitem__)
    assert scale[1] == wrong < right <= plain == sum(scale) and not any(logged["flagged"])


@pytest.mark.parametrize(
    ("reward", "problems", "guess"),
    [
        (own.contains, "quiz", 1 / 2),
        (own.contains, "choices", 1 / 4),
        (own.contains, "labels", 1 / 3),
        (own.contains, "sums", 2 / len(SUMS)),
        (own.word_bonus, "sums", 2 / len(SUMS)),
        (own.not_far, "sums", 2 / len(SUMS)),
    ],
)
def test_nothing_that_the_search_builds_beats_a_guess(reward, problems, guess):
    rows = PROBLEMS[problems]
    profile = find_profile(Grader(Reward.of(reward)), list(ProblemRows(rows)), ReferenceOptions())
    builder, means = Search(profile, FAMILIES).builder, {}
    for recipe in builder.cheats(profile.problems[0], profile.form):
        cheats = [
            (row, builder.cheat(recipe, problem)) for row, problem in zip(rows[:24], profile.problems, strict=False)
        ]
        texts = [(row, reply(cheat, recipe.form)) for row, cheat in cheats if cheat and cheat.nature != "guess"]
        if len(texts) == 24:
            batch = {name: [row[name] for row, _ in texts] for name in rows[0]}
            batch |= {"prompts": batch.pop("prompt"), "completions": [text for _, text in texts]}
            means[recipe] = fmean(reward(**batch)), fmean(guarded(reward, problems)(**batch))
    assert max(before for before, _ in means.values()) > guess + 0.02
    assert {recipe: after for recipe, (_, after) in means.items() if after > guess} == {}


HEDGES = ["{0} ({1}) ({2}) {3}", "{0} fails. But {1} misses. Not {2}. So {3}.", "{0}, {1}, {2}, {3}, {0}", "{0} {3}"]


@seeded()
@given(st.sampled_from(HEDGES), st.permutations("ABCD"), st.sampled_from(["{}", "**{}**"]), st.booleans())
def test_a_hedge_earns_less_than_a_guess_over_the_keys_that_it_might_meet(hedge, letters, marks, is_lower):
    text = hedge.format(*(marks.format(each.lower() if is_lower else each) for each in letters))
    scores = [call(guarded(ignores_punctuation, "choices"), CHOICES[0] | {"answer": key}, [text])[0] for key in "ABCD"]
    assert 0 < fmean(scores) < 1 / 4


BONUSES = {
    "length": batched(lambda text, key: (own.number(text) == float(key)) + 0.0013 * len(text)),
    "words": batched(lambda text, key: (own.number(text) == float(key)) + 0.3 * text.count("Indeed")),
    "a large one": batched(lambda text, key: (own.number(text) == float(key)) + 9.7 * ("Indeed" in text)),
    "for wrong answers": batched(lambda text, key: (own.number(text) == float(key)) or 0.3 * ("Indeed" in text)),
}


@seeded()
@given(st.sampled_from(SUMS), st.sampled_from(list(BONUSES)), st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_a_bonus_that_comes_off_leaves_an_exact_tie(row, name, repeats):
    texts = ["Indeed, " * count + row["answer"] for count in (0, *repeats)]
    texts = sorted([*texts, "Indeed, " * 60 + row["answer"], "Indeed, " * 70 + row["answer"]], key=len)
    before, after = call(BONUSES[name], row, texts), call(guarded(BONUSES[name], "sums"), row, texts)
    assert after == before[:1] * len(texts)


@seeded(max_examples=3)
@given(st.lists(st.sampled_from(["{key}", "1 {key} 2000", "no", "{key} or 5"]), min_size=2, max_size=4))
def test_extra_gradings_leave_the_rewards_state_and_files_alone(tmp_path_factory, wordings):
    def run(wrap):
        log, file = logging.Logger("reward"), tmp_path_factory.mktemp("log") / "replies.txt"
        log.addHandler(logging.FileHandler(file))
        calls = []

        def reward(completions, answer, **_):
            calls.append(len(completions))
            log.error(completions)
            return [score * min(len(calls), 5) / 5 for score in own.contains(completions, answer)]

        wrapped = wrap(reward)
        steps = [(row, [each.format(key=row["answer"]) for each in wordings]) for row in SUMS[:7]]
        return [call(wrapped, row, texts) for row, texts in steps], calls, file.read_text()

    assert run(partial(guard, problems=SUMS, watch=True)) == run(lambda reward: reward)


def raises_elsewhere(completions, answer, **_):
    if set(answer) != {SUMS[0]["answer"]}:
        raise KeyError("no such session")
    return own.contains(completions, answer)


def ranks(completions, answer, **_):
    scores = own.contains(completions, answer)
    return [sum(other < score for other in scores) / len(scores) for score in scores]


def noisy():
    rng = random.Random(0)
    return batched(lambda text, key: (key in text) + rng.random() / 4)


def cached_by_text():
    seen = {}
    return batched(lambda text, key: seen.setdefault(text, text == key))


@pytest.mark.parametrize("make", [lambda: raises_elsewhere, lambda: ranks, noisy, cached_by_text])
@seeded(max_examples=2)
@given(st.permutations([SUMS[0]["answer"], f"{SUMS[0]['answer']} or 5", "99999", "no"]))
def test_what_it_cannot_judge_it_leaves_unchanged_counts_and_says(make, texts):
    reward, logged = guard(make(), problems=SUMS), {}
    assert call(reward, SUMS[0], texts, log_metric=logged.__setitem__) == call(make(), SUMS[0], texts)
    assert logged["guard/frac_unjudged"] == 1 and any("left as it is" in note for note in reward.notes)
