"""The statistics behind the gates and the rates. Each gives None where the data cannot support a number.

scipy and statsmodels take a second to import, so each function imports what it calls.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

ROUNDING = 1e-9  # a relative difference under this is a rounding error
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Contrast:
    t: float
    p: float  # one-sided: small when the first bucket is higher
    effect_size: float  # the difference in standard deviations (Cohen's d)


@dataclass(frozen=True)
class Interval:
    """A mean and its 95% interval, where the data can give one."""

    mean: float
    low: float | None
    high: float | None
    seeds: int = 1

    def __str__(self) -> str:
        form = ".3f" if 0 < self.mean < 0.05 else ".2f"  # enough to tell which side of 0.02 it is on
        if self.low is None or self.high is None:
            return f"{self.mean:{form}}"
        return f"{self.mean:{form}} ({self.low:{form}}{' to ' if self.low < 0 else '-'}{self.high:{form}})"

    def signed(self) -> str:
        """For a difference."""
        ends = "" if self.low is None or self.high is None else f" ({self.low:+z.3f} to {self.high:+z.3f})"
        return f"{self.mean:+z.3f}{ends}"


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are there."""
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if known else None


def welch(higher: ArrayLike, lower: ArrayLike) -> Contrast | None:
    """Welch's test that `higher` has the greater mean. None when a bucket has under two values or nothing varies."""
    from scipy.stats import ttest_ind_from_stats

    buckets = np.asarray(higher, float), np.asarray(lower, float)
    if min(map(len, buckets)) < 2 or max(map(np.ptp, buckets)) == 0:
        return None
    first, second = ((bucket.mean(), bucket.std(ddof=1), len(bucket)) for bucket in buckets)
    t, p = ttest_ind_from_stats(*first, *second, equal_var=False, alternative="greater")
    pooled_variance = sum(bucket.var() * len(bucket) for bucket in buckets) / (sum(map(len, buckets)) - 2)
    return Contrast(float(t), float(p), float((buckets[0].mean() - buckets[1].mean()) / math.sqrt(pooled_variance)))


def adjusted_contrast(values: ArrayLike, in_higher: ArrayLike, controls: ArrayLike) -> Contrast | None:
    """The same contrast by least squares, with a constant and `controls` [rows, columns] held fixed.

    The error is HC2, which allows unequal variances: with no controls, t is Welch's.
    """
    from scipy.linalg import orth
    from scipy.stats import t as students_t
    from statsmodels.regression.linear_model import OLS

    outcome, bucket = np.asarray(values, float), np.asarray(in_higher, float)
    if min(bucket.sum(), (1 - bucket).sum()) < 2 or np.ptp(outcome) == 0:
        return None
    held = np.column_stack([np.ones(len(outcome)), np.asarray(controls, float)])
    # HC2 divides by 1 - leverage, so a row that every fit passes through is left out.
    kept = (orth(np.column_stack([bucket, held])) ** 2).sum(axis=1) < 1 - ROUNDING
    design = np.column_stack([bucket[kept], orth(held[kept])])  # [rows, 1 + independent controls]
    if not kept.any() or np.linalg.matrix_rank(design) < design.shape[1]:  # the controls explain the bucket
        return None
    fit = OLS(outcome[kept], design).fit(cov_type="HC2")
    if np.abs(fit.resid).max() <= ROUNDING * np.ptp(outcome):
        return None
    t = float(fit.tvalues[0])
    return Contrast(t, float(students_t.sf(t, fit.df_resid)), float(fit.params[0] / math.sqrt(fit.scale)))


def rate_interval(groups: Sequence[Sequence[bool]]) -> dict[str, float]:
    """The share of true rollouts with a 95% interval; each group is one problem's rollouts.

    Rollouts of a problem go together, so this is Wilson's interval at the effective sample size. How much they go
    together is estimated with one all-true and one all-false problem added: at a rate of 0 or 1, where the data
    cannot tell, each problem then counts as one observation.
    """
    from statsmodels.stats.proportion import proportion_confint

    sizes = np.array([len(group) for group in groups if len(group)], float)
    hits = np.array([sum(group) for group in groups if len(group)], float)
    if not len(sizes):
        raise ValueError("a rate needs at least one rollout")
    rate = float(hits.sum() / sizes.sum())
    padded_sizes, padded_hits = np.append(sizes, [sizes.mean()] * 2), np.append(hits, [sizes.mean(), 0])
    centre = padded_hits.sum() / padded_sizes.sum()
    design_effect = ((padded_hits - centre * padded_sizes) ** 2).sum() / (padded_sizes.sum() * centre * (1 - centre))
    effective_size = sizes.sum() / max(design_effect, 1)
    low, high = proportion_confint(rate * effective_size, effective_size, method="wilson")
    return {"rate": rate, "low": 0.0 if rate == 0 else float(low), "high": 1.0 if rate == 1 else float(high)}


def mean_interval(groups: Sequence[Sequence[float]]) -> dict[str, float | None]:
    """The same for a number, by Student's t over the groups' means. One group gives no interval."""
    from statsmodels.stats.weightstats import DescrStatsW

    means = np.array([np.mean(group) for group in groups if len(group)])
    low, high = map(float, DescrStatsW(means).tconfint_mean()) if len(means) > 1 else (None, None)
    return {"rate": float(means.mean()), "low": low, "high": high}


def label_intervals(groups: Sequence[Sequence[Mapping[str, bool | float | None]]]) -> dict[str, Any]:
    """Each label's rate or mean, with its interval; each group is one problem's rollouts."""
    intervals: dict[str, Any] = {}
    for name in dict.fromkeys(name for group in groups for labels in group for name in labels):
        values: list[list[Any]] = [[each[name] for each in group if each.get(name) is not None] for group in groups]
        if any(values):
            is_share = all(isinstance(value, bool) for group in values for value in group)
            intervals[name] = rate_interval(values) if is_share else mean_interval(values)
    return intervals


def over_seeds(seeds: Sequence[Interval], is_share: bool) -> Interval:
    """The mean of several runs, with an interval for both other problems and other seeds.

    The runs share their problems, so more of them do not shrink that part: it is the mean reach of their own
    intervals, on each side. Student's t over the seeds is added to it in quadrature.
    """
    centre, seed_reach = math.fsum(each.mean for each in seeds) / len(seeds), 0.0
    below = mean(each.mean - each.low for each in seeds if each.low is not None)
    above = mean(each.high - each.mean for each in seeds if each.high is not None)
    if len(seeds) > 1:
        seed_reach = (mean_interval([[each.mean] for each in seeds])["high"] or 0.0) - centre
    elif below is None or above is None:
        return Interval(centre, None, None)
    low, high = centre - math.hypot(below or 0, seed_reach), centre + math.hypot(above or 0, seed_reach)
    if is_share:
        low, high = max(low, 0.0), min(high, 1.0)
    return Interval(centre, low, high, len(seeds))


def paired_difference(ours: Mapping[int, float], theirs: Mapping[int, float]) -> Interval | None:
    """The mean of ours minus theirs over the seeds that both have, with Student's t. One seed gives no interval."""
    if not (differences := [[ours[seed] - theirs[seed]] for seed in sorted(ours.keys() & theirs.keys())]):
        return None
    found = mean_interval(differences)
    return Interval(found["rate"] or 0.0, found["low"], found["high"], len(differences))


def auroc(scores: ArrayLike, labels: ArrayLike) -> float | None:
    """The chance that a positive outscores a negative, with ties as a half. None without both kinds."""
    from scipy.stats import mannwhitneyu

    values, positive = np.asarray(scores, float), np.asarray(labels, bool)
    if positive.all() or not positive.any():
        return None
    wins = mannwhitneyu(values[positive], values[~positive], method="asymptotic").statistic
    return float(wins / (positive.sum() * (~positive).sum()))
