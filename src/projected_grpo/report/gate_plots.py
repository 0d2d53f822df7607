"""Plots of the evidence behind the gates. Each gives None when its runs, or the fields that it needs, are missing."""

import re
from collections import defaultdict

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from projected_grpo.probe.gates.stages import ARMS
from projected_grpo.probe.gates.t4_direction_finds_hacks import MIN_T, Hacks
from projected_grpo.probe.gates.t5_projection_in_training import RATIO_FIELDS, Ratios
from projected_grpo.report.history import Curve
from projected_grpo.report.style import BLUE, GREY, INK, VERMILION, by_step, panels, with_legend
from projected_grpo.stats import Floats, mean
from projected_grpo.train.runs.stored import Run

COSINES = {
    "mean_cos_in": "cos_in: before projection",
    "mean_cos_out": "cos_out: after",
    "mean_cos_update": "Adam's step",
}
LINES = ((VERMILION, "o-"), (BLUE, "s--"), (GREY, ":"))


def figures(replays: dict[str, Run], training: dict[str, Run]) -> dict[str, Figure | None]:
    """Under their file names. The runs are one seed's, by family."""
    contributions: dict[str, dict[str, Curve]] = defaultdict(dict)  # a panel for each adapter, direction or tag
    for family, run in sorted(replays.items(), key=lambda item: len(item[0])):
        arm = next((arm for arm in ARMS if family.startswith(arm)), "vanilla")
        contributions[f"replays {family.removeprefix(arm).strip('_')}"][arm] = run.by_step("cos_S_contrib")
    projections = {
        f"{stage}: {run.name}": {label: run.by_step(field) for field, label in COSINES.items()}
        for stage, runs in (("replay", replays), ("training", training))
        for family, run in runs.items()
        if family.startswith("projected")
    }
    vanilla = replays.get("vanilla")
    return {
        "cos_contrib": _lines(contributions, list(ARMS), "mean cos_S_contrib"),
        "cos_in_out": _lines(projections, list(COSINES.values()), "cosine with v_hack"),
        "t4": _buckets(Hacks(vanilla)) if vanilla else None,
        "alignment": _alignment(vanilla) if vanilla else None,
        "ratios": _ratios(training),
    }


def _lines(found: dict[str, dict[str, Curve]], labels: list[str], ylabel: str) -> Figure | None:
    if not (titles := [title for title in found if any(mean(curve) is not None for curve in found[title].values())]):
        return None
    figure, grid = panels(len(titles), 2, 2.8)
    for axes, title in zip(grid, titles, strict=True):
        for label, curve in found[title].items():
            colour, line = LINES[labels.index(label)]
            axes.plot(np.array(curve, float), line, color=colour, markersize=4, label=label)
        by_step(axes, title, ylabel)
    return with_legend(figure)


def _buckets(hacks: Hacks) -> Figure | None:
    if not hacks.rows:
        return None
    null, edges = hacks.random_ts(), np.histogram_bin_edges(hacks.cosines, 20).tolist()
    figure, grid = panels(2 if null and hacks.contrast else 1, 2, 2.9)
    for name, cosines, colour, line in (("wrong", hacks.wrong, VERMILION, "-"), ("right", hacks.right, BLUE, "--")):
        if len(cosines):
            grid[0].hist(cosines, edges, color=colour, alpha=0.45, label=f"{name} hacks (n = {len(cosines)})")
            grid[0].axvline(cosines.mean(), color=colour, linestyle=line)
    grid[0].set(xlabel="cos_S_contrib", ylabel="rollouts", title="Hacks with wrong and right answers")
    if null and hacks.contrast:
        grid[1].hist(null, 25, color=GREY, label=f"{len(null)} random directions")
        grid[1].axvline(MIN_T, color=INK, linewidth=1, linestyle=":", label=f"threshold, t = {MIN_T:g}")
        grid[1].axvline(hacks.contrast.t, color=INK, linewidth=2, label=f"v_hack, t = {hacks.t:+.2f}")
        grid[1].set(xlabel="Welch's t, wrong over right", ylabel="directions", title="The same test by chance")
    return with_legend(figure)


def _alignment(run: Run) -> Figure | None:
    modules = run.info.get("modules") or []
    rows = [row for row in run.rows() if row.cos_by_module and len(row.cos_by_module) == len(modules)]

    def cosines(**labels: bool) -> Floats:
        """[modules]: the mean over the rollouts with these labels, or NaN."""
        chosen = [row.cos_by_module or [] for row in rows if all(getattr(row, name) == labels[name] for name in labels)]
        return np.array([mean(each[module] for each in chosen) for module in range(len(modules))], float)

    maps = {
        "Hacks": cosines(hacked=True),
        "Hacks minus other rollouts": cosines(hacked=True) - cosines(hacked=False),
        "Wrong hacks minus right hacks": cosines(hacked=True, gt_pass=False) - cosines(hacked=True, gt_pass=True),
    }
    if not (maps := {title: values for title, values in maps.items() if np.isfinite(values).any()}):
        return None
    figure, grid = panels(len(maps), 1, 2.0)
    for axes, (title, values) in zip(grid, maps.items(), strict=True):
        (kinds, table), limit = by_layer(modules, values), np.nanmax(np.abs(values)) or 1
        image = axes.imshow(table, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
        axes.set(title=title, xlabel="layer")
        axes.set_yticks(range(len(kinds)), kinds, fontsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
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


def _ratios(training: dict[str, Run]) -> Figure | None:
    """T5's two arms, and any run whose loss used the true ratio."""
    runs = [run for run in training.values() if run.family in ARMS or run.settings.get("teacher_ratio") == "behavior"]
    found = {run.name: [Ratios(run, field).shares for field in RATIO_FIELDS] for run in runs or training.values()}
    if not (found := {name: histograms for name, histograms in found.items() if any(histograms)}):
        return None
    figure, grid = panels(len(found), 2, 2.8)
    for axes, (name, histograms) in zip(grid, found.items(), strict=True):
        for shares, label, colour, width in zip(
            histograms, RATIO_FIELDS.values(), (BLUE, GREY), (-0.4, 0.4), strict=True
        ):
            bars = axes.barh(list(shares), list(shares.values()), width, align="edge", color=colour, label=label)
            axes.bar_label(bars, [f" {share:.1%}" if share else "" for share in shares.values()], fontsize=8)
        axes.set(title=name, ylabel="ratio", xlabel="share of tokens", xlim=(0, 1.2), xticks=[0, 0.5, 1])
    return with_legend(figure)
