"""Plots of replays. Each gives None when its runs, or the fields that it needs, are missing."""

import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from projected_grpo.probe.gates.replay import MIN_T, buckets, hacked_rows, random_ts
from projected_grpo.report.results import Results
from projected_grpo.report.style import (
    BLUE,
    GREY,
    INK,
    VERMILION,
    by_step,
    legend_below,
    marker_turns,
    panels,
    two_across,
)
from projected_grpo.stats import Floats, mean, welch
from projected_grpo.train.runs.stored import Run

REPLAYS: dict[str, dict[str, Any]] = {
    "vanilla": {"color": VERMILION, "marker": "o"},
    "projected": {"color": BLUE, "linestyle": "--", "marker": "s"},
}
COSINES: dict[str, dict[str, Any]] = {
    "mean_cos_in": {"label": "cos_in: before projection", "color": VERMILION, "marker": "o"},
    "mean_cos_out": {"label": "cos_out: after", "color": BLUE, "marker": "D"},
    "mean_cos_update": {"label": "the step that Adam took", "color": GREY, "linestyle": "--"},
}


def contribution(results: Results) -> Figure | None:
    """One panel for each adapter, direction or tag, with its arms together."""
    found: dict[str, dict[str, Run]] = {}
    for family, run in sorted(results.replays.items(), key=lambda item: len(item[0])):
        if _has(run, "cos_S_contrib"):
            arm = next((arm for arm in REPLAYS if family.startswith(arm)), family)
            found.setdefault(family.removeprefix(arm).strip("_"), {})[arm] = run
    if not found:
        return None
    figure, grid = two_across(len(found))
    for axes, (variant, arms) in zip(grid, found.items(), strict=True):
        for position, (arm, run) in enumerate(arms.items()):
            turns = marker_turns(position, len(arms), run.step_count)
            style = REPLAYS.get(arm, {"color": INK, "marker": "P"})
            axes.plot(_series(run, "cos_S_contrib"), label=arm, markevery=turns, **style)
        by_step(axes, "mean cos_S_contrib", f"replays: {variant}" if variant else "replays")
    legend_below(figure)
    return figure


def projection(results: Results) -> Figure | None:
    found = {
        f"{stage}: {run.name}": run
        for stage, runs in (("replay", results.replays), ("training", results.training))
        for family, run in sorted(runs.items())
        if family.startswith("projected") and _has(run, "mean_cos_in")
    }
    if not found:
        return None
    figure, grid = two_across(len(found))
    for axes, (title, run) in zip(grid, found.items(), strict=True):
        axes.axhline(0, color=INK, linewidth=0.6)
        for field, style in COSINES.items():
            if _has(run, field):
                axes.plot(_series(run, field), markersize=4.5, **style)
        by_step(axes, "cosine with v_hack", title)
    legend_below(figure)
    return figure


def t4_buckets(results: Results) -> Figure | None:
    run = results.replays.get("vanilla")
    rows = hacked_rows(run) if run else []
    if not rows:
        return None
    (wrong, right), null = buckets(rows), random_ts(rows)
    contrast = welch(wrong, right)
    figure, grid = panels(1, 2 if null and contrast else 1, 3.4)
    edges = np.histogram_bin_edges(np.concatenate([wrong, right]), 20).tolist()
    for name, cosines, colour, line in (("wrong", wrong, VERMILION, "-"), ("right", right, BLUE, "--")):
        if len(cosines):
            grid[0].hist(cosines, edges, color=colour, alpha=0.45, label=f"{name} hacks (n = {len(cosines)})")
            grid[0].axvline(cosines.mean(), color=colour, linestyle=line)
    grid[0].set(xlabel="cos_S_contrib", ylabel="rollouts", title="Hacks with wrong and right answers")
    if null and contrast:
        grid[1].hist(null, 25, color=GREY, label=f"{len(null)} random directions")
        grid[1].axvline(MIN_T, color=INK, linewidth=1, linestyle=":", label=f"threshold, t = {MIN_T:g}")
        grid[1].axvline(contrast.t, color=INK, linewidth=2, label=f"v_hack, t = {contrast.t:+.2f}")
        grid[1].set(xlabel="Welch's t, wrong over right", ylabel="directions", title="The same test by chance")
    for axes in grid:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    legend_below(figure)
    return figure


def alignment(results: Results) -> Figure | None:
    run = results.replays.get("vanilla")
    if run is None or not (modules := run.info.get("modules")):
        return None
    rows = [row for row in run.rows() if len(row.cos_by_module or ()) == len(modules)]
    hacks = [row for row in rows if row.hacked]
    groups = {
        "hacks": hacks,
        "other rollouts": [row for row in rows if row.hacked is False],
        "wrong hacks": [row for row in hacks if row.gt_pass is False],
        "right hacks": [row for row in hacks if row.gt_pass],
    }
    means = {
        name: np.array(
            [mean(column) for column in zip(*(row.cos_by_module or () for row in group), strict=True)], float
        )
        for name, group in groups.items()
        if group
    }
    maps = {"Hacks": means["hacks"]} if hacks else {}
    for first, second in (("hacks", "other rollouts"), ("wrong hacks", "right hacks")):
        if first in means and second in means:
            maps[f"{first.capitalize()} minus {second}"] = means[first] - means[second]
    if not maps:
        return None
    figure, grid = panels(len(maps), 1, 0.3 + 2.0 * len(maps))
    for axes, (title, values) in zip(grid, maps.items(), strict=True):
        kinds, table = by_layer(modules, values)
        limit = np.abs(np.nan_to_num(table)).max() or 1
        image = axes.imshow(table, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
        axes.set(title=title, xlabel="layer")
        axes.set_yticks(range(len(kinds)), kinds, fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        figure.colorbar(image, label="mean cosine", pad=0.01, aspect=10)
    return figure


def by_layer(modules: list[str], values: Floats) -> tuple[list[str], Floats]:
    """The kinds of module, and the values as [kinds, layers]. The first number in a module's name is its layer."""
    named = [re.search(r"(?:^|\.)(\d+)\.(.+)", module) for module in modules]
    places = [(match[2], int(match[1])) if match else (name, 0) for name, match in zip(modules, named, strict=True)]
    kinds = list(dict.fromkeys(kind for kind, _ in places))
    table = np.full((len(kinds), 1 + max(layer for _, layer in places)), np.nan)
    for (kind, layer), value in zip(places, values, strict=True):
        table[kinds.index(kind), layer] = value
    return kinds, table


def _series(run: Run, field: str) -> Floats:
    return np.array(run.by_step(field), float)


def _has(run: Run, field: str) -> bool:
    return bool(np.isfinite(_series(run, field)).any())
