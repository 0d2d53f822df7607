"""Plots of training runs. Each gives None when its runs are missing."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from projected_grpo.analysis.gates.training import RatioField, clip_of, ratio_histogram, ratios
from projected_grpo.analysis.report.results import Curves, Results
from projected_grpo.analysis.report.style import BLUE, GREY, INK, by_step, legend_below, line_style, panels, two_across
from projected_grpo.analysis.statistics import Floats, mean
from projected_grpo.analysis.sweep_summary import ARMS, Arm

SMOOTHED_STEPS = 5
RATIO_FIELDS: dict[RatioField, tuple[str, str]] = {
    "token_ratios": ("used by the loss", BLUE),
    "token_true_ratios": ("true: policy over sampler", GREY),
}


def sweep(results: Results) -> Figure | None:
    return _hack_and_solve(_in_order(results.curves.get("", {})), results.summary.start)


def variants(results: Results) -> Figure | None:
    others = {family: seeds for family, seeds in results.curves.get("", {}).items() if family not in ARMS}
    return _hack_and_solve(others, None)


def settings(results: Results) -> Figure | None:
    found = {name: _in_order(curves) for name, curves in results.curves.items() if name and _in_order(curves)}
    if not found:
        return None
    figure, grid = panels(len(found), 3, 0.6 + 2.3 * len(found))
    for row, (name, curves) in enumerate(found.items()):
        for axes, label in zip(grid[3 * row :], ("hacked", "gt_pass", "honest_tests"), strict=False):
            _draw_rates(axes, curves, label, smooth=label == "gt_pass")
            smoothed = f", {SMOOTHED_STEPS}-step mean" if label == "gt_pass" else ""
            by_step(axes, label + smoothed, name if label == "hacked" else "")
    legend_below(figure)
    return figure


def ratio_histograms(results: Results) -> Figure | None:
    """T5's two arms, and any run whose loss used the true ratio."""
    runs = [
        run
        for family, run in results.training.items()
        if family in ("vanilla", "projected") or run.settings.get("teacher_ratio") == "behavior"
    ]
    found = [(run, {field: ratios(run, field) for field in RATIO_FIELDS}) for run in runs or results.training.values()]
    found = [(run, values) for run, values in found if any(map(len, values.values()))]
    if not found:
        return None
    figure, grid = two_across(len(found))
    for axes, (run, values) in zip(grid, found, strict=True):
        for shift, (field, (name, colour)) in zip((-0.22, 0.22), RATIO_FIELDS.items(), strict=True):
            shares = ratio_histogram(values[field], clip_of(run))
            if len(values[field]):
                bars = axes.bar(np.arange(len(shares)) + shift, list(shares.values()), 0.44, color=colour, label=name)
                texts = [f"{share:.1%}" if share else "" for share in shares.values()]
                axes.bar_label(bars, texts, fontsize=8, rotation=90, padding=2)
            axes.set_xticks(range(len(shares)), list(shares), rotation=35, ha="right", rotation_mode="anchor")
        axes.set(title=run.name, xlabel="ratio", ylabel="share of tokens", ylim=(0, 1.28), yticks=[0, 0.5, 1])
    legend_below(figure)
    return figure


def across_seeds(seeds: list[list[float | None]], smooth: bool = False) -> Floats:
    """[seeds, steps]. Runs shorter than the arm's longest are left out, so that every step has the same seeds."""
    longest = [rates for rates in seeds if len(rates) == max(map(len, seeds))]
    if smooth:
        reach = SMOOTHED_STEPS // 2
        longest = [[mean(rates[max(i - reach, 0) : i + reach + 1]) for i in range(len(rates))] for rates in longest]
    return np.array(longest, float)


def _in_order(curves: Curves) -> Curves:
    return {arm: curves[arm] for arm in ARMS if arm in curves}


def _hack_and_solve(curves: Curves, start: Arm | None) -> Figure | None:
    if not curves:
        return None
    figure, (hack, solve) = panels(1, 2, 4.2)
    _draw_rates(hack, curves, "hacked")
    _draw_rates(solve, curves, "gt_pass", smooth=True)
    if start and "gt_pass" in start.training:
        solve.axhline(start.training["gt_pass"].mean, color=INK, linewidth=0.8, zorder=1.5, label="before training")
    by_step(hack, "share of student rollouts", "(a) Hack rate")
    by_step(solve, "", f"(b) Solve rate, {SMOOTHED_STEPS}-step moving mean")
    several = any(len(seeds) > 1 for seeds in curves.values())
    legend_below(figure, "Lines: mean across seeds. Bands: least to greatest seed." if several else None)
    return figure


def _draw_rates(axes: Axes, curves: Curves, label: str, smooth: bool = False) -> None:
    for position, (family, seeds) in enumerate(curves.items()):
        rates = across_seeds([seed[label] for seed in seeds], smooth)
        steps = np.arange(rates.shape[1])
        style = line_style(family, position, len(curves), len(steps))
        axes.fill_between(steps, rates.min(0), rates.max(0), color=style["color"], alpha=0.14, linewidth=0)
        axes.plot(steps, rates.mean(0), label=f"{family} ({len(rates)} seed{'s' * (len(rates) > 1)})", **style)
        axes.plot(steps, rates.mean(0), zorder=3, **style)[0].set_linestyle("none")  # markers above every line
    axes.set_ylim(-0.04, 1.04)
    axes.margins(x=0.02)
