import numpy as np
import pytest
from scipy import stats

from projected_grpo.stats import Interval, adjusted_contrast, auroc, over_seeds, rate_interval, welch


@pytest.mark.parametrize("sizes", [(2, 2), (5, 40), (60, 7)])
def test_welch_matches_scipy_and_the_regression_without_controls(sizes):
    random = np.random.default_rng(0)
    higher, lower = random.normal(0.3, 2, sizes[0]), random.normal(0, 1, sizes[1])
    expected = stats.ttest_ind(higher, lower, equal_var=False, alternative="greater")
    contrast = welch(higher, lower)
    assert (contrast.t, contrast.p) == pytest.approx((expected.statistic, expected.pvalue))
    regressed = adjusted_contrast([*higher, *lower], np.repeat([1, 0], sizes), np.empty((sum(sizes), 0)))
    assert (regressed.t, regressed.effect_size) == pytest.approx((contrast.t, contrast.effect_size))


@pytest.mark.parametrize("buckets", [([], [1, 2]), ([1], [1, 2]), ([0.1] * 3, [0.3] * 7)])
def test_welch_gives_nothing_without_enough_data(buckets):
    assert welch(*buckets) is None


def test_a_control_removes_a_confound_and_keeps_a_real_effect():
    random = np.random.default_rng(0)
    bucket = np.arange(200) % 2
    length = 3 * bucket + random.normal(size=200)
    values = length + random.normal(size=200)
    assert welch(values[bucket == 1], values[bucket == 0]).t > 10
    assert abs(adjusted_contrast(values, bucket, length).t) < 2
    assert adjusted_contrast(values + 2 * bucket, bucket, length).t > 4
    assert adjusted_contrast(values, bucket, 5 * bucket) is None


def test_repeated_controls_and_a_row_with_a_control_of_its_own_change_nothing():
    values, bucket = np.random.default_rng(0).normal(size=12), np.arange(12) % 2
    expected = adjusted_contrast(values[1:], bucket[1:], np.empty((11, 0)))
    found = adjusted_contrast(values, bucket, np.column_stack([np.ones(12), np.arange(12) == 0]))
    assert vars(found) == pytest.approx(vars(expected))
    assert adjusted_contrast([1, 2, 3, 5], [0, 0, 1, 1], np.eye(4)) is None


def test_auroc_matches_counting_pairs():
    random = np.random.default_rng(0)
    scores, labels = random.integers(0, 6, 80), random.random(80) < 0.3
    wins = [
        (positive > negative) + (positive == negative) / 2
        for positive in scores[labels]
        for negative in scores[~labels]
    ]
    assert auroc(scores, labels) == pytest.approx(np.mean(wins))
    assert auroc([1, 2], [True, True]) is None
    assert auroc([], []) is None
    assert auroc([1, 1, 1], [True, False, False]) == 0.5


def test_at_rates_0_and_1_each_problem_counts_once():
    wilson = stats.binomtest(0, 40).proportion_ci(method="wilson").high
    assert rate_interval([[False] * 4] * 40) == {"rate": 0, "low": 0, "high": pytest.approx(wilson)}
    assert rate_interval([[True] * 4] * 40) == {"rate": 1, "low": pytest.approx(1 - wilson), "high": 1}


def test_single_rollouts_give_wilsons_interval_and_copies_add_nothing():
    wilson = stats.binomtest(9, 30).proportion_ci(method="wilson")
    for copies in (1, 8):
        interval = rate_interval([[True] * copies] * 9 + [[False] * copies] * 21 + [[]])
        assert (interval["low"], interval["high"]) == pytest.approx((wilson.low, wilson.high))


@pytest.mark.parametrize(("alpha", "beta"), [(0.2, 0.2), (0.05, 1), (20, 10)])
def test_the_interval_covers_the_true_rate(alpha, beta):
    random = np.random.default_rng(0)
    intervals = [
        rate_interval((random.random((40, 4)) < random.beta(alpha, beta, (40, 1))).tolist()) for _ in range(400)
    ]
    assert np.mean([each["low"] <= alpha / (alpha + beta) <= each["high"] for each in intervals]) >= 0.93


def test_one_seed_keeps_its_interval_and_more_widen_it_by_students_t():
    assert str(over_seeds([Interval(0.5, 0.4, 0.7)], True)) == "0.50 (0.40-0.70)"
    assert over_seeds([Interval(3.0, None, None)], False) == Interval(3.0, None, None)
    rates = [0.1, 0.2, 0.6]
    reach = np.hypot(0.1, stats.t.interval(0.95, 2, scale=stats.sem(rates))[1])
    seeds = [Interval(rate, rate - 0.1, rate + 0.1) for rate in rates]
    assert (over_seeds(seeds, False).low, over_seeds(seeds, False).high) == pytest.approx((0.3 - reach, 0.3 + reach))
    assert over_seeds(seeds, True).low == 0


@pytest.mark.parametrize(("by_problem", "by_seed"), [(2, 0), (0, 1), (1, 0.4)])
def test_the_interval_over_seeds_covers_the_true_rate(by_problem, by_seed):
    random, covered = np.random.default_rng(0), []
    for _ in range(200):  # seeds share their problems, and by symmetry the true rate is a half
        lean = random.normal(0, by_problem, (1, 40, 1)) + random.normal(0, by_seed, (3, 1, 1))
        seeds = [Interval(*rate_interval(seed).values()) for seed in (random.normal(size=(3, 40, 2)) < lean).tolist()]
        interval = over_seeds(seeds, True)
        covered.append(interval.low <= 0.5 <= interval.high)
    assert np.mean(covered) >= 0.92
