"""Plots of the evidence behind the gates. Each gives None when its runs, or the fields that it needs, are missing."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from projected_grpo.probe.gates.t4_direction_finds_hacks import MIN_T, Hacks
from projected_grpo.report.history import Curve
from projected_grpo.report.style import ARM_COLOURS, BLUE, GREY, INK, VERMILION, by_step, panels, with_legend
from projected_grpo.stats import mean
from projected_grpo.train.runs.stored import Run

COSINES = {
    "mean_cos_in": "cos_in: before projection",
    "mean_cos_out": "cos_out: after",
    "mean_cos_update": "Adam's step",
}
COLOURS, LINES = (VERMILION, *ARM_COLOURS), ("o-", "s--", "^:")


def figures(replays: dict[str, Run], training: dict[str, Run]) -> dict[str, Figure | None]:
    """Under their file names. The runs are one seed's, by family."""
    contributions = {"replays": {family: run.by_step("cos_S_contrib") for family, run in replays.items()}}
    projections = {
        f"{stage}: {run.name}": {label: run.by_step(field) for field, label in COSINES.items()}
        for stage, runs in (("replay", replays), ("training", training))
        for family, run in runs.items()
        if family.startswith("projected")
    }
    vanilla = replays.get("vanilla")
    return {
        "cos_contrib": _lines(contributions, "mean cos_S_contrib"),
        "cos_in_out": _lines(projections, "cosine with v_hack"),
        "t4": _buckets(Hacks(vanilla)) if vanilla else None,
    }


def _lines(found: dict[str, dict[str, Curve]], ylabel: str) -> Figure | None:
    if not (titles := [title for title in found if any(mean(curve) is not None for curve in found[title].values())]):
        return None
    figure, grid = panels(len(titles), 2, 2.8)
    for axes, title in zip(grid, titles, strict=True):
        for (label, curve), colour, line in zip(found[title].items(), cycle(COLOURS), cycle(LINES)):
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
