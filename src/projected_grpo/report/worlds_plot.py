"""Every environment side by side: each arm's distance from the ceiling, paired by seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from projected_grpo.registry import short_name
from projected_grpo.report.style import BLUE, GREEN, GREY, INK, VERMILION, panels, shortened
from projected_grpo.report.summary.entries import Entry
from projected_grpo.report.summary.pairing import ENOUGH_SEEDS, REFERENCES, Paired, references
from projected_grpo.report.summary.ranking import Ranking
from projected_grpo.report.summary.verdict import MAX_CHEATED, MAX_SHORTFALL
from projected_grpo.train.runs.stored import CHEATED, SOLVED

MARKS = {CHEATED: (VERMILION, "o", -0.18), SOLVED: (BLUE, "s", 0.18)}  # colour, marker, and offset within a row
NEAR: dict[str, Any] = {"color": GREEN, "alpha": 0.2, "linewidth": 0}
TICKS = (-100, -25, -5, 0, 5, 25, 100)
COLUMNS = 3
ROW_INCHES = 0.4


@dataclass(frozen=True)
class _Panel:
    title: str
    reference: Entry
    arms: dict[str, Paired]  # by title


def worlds(rankings: Sequence[Ranking]) -> Figure | None:
    """Of the main sweeps. An arm has the same row in every panel."""
    if not (found := [panel for ranking in rankings if not ranking.setting and (panel := _panel(ranking))]):
        return None
    titles = list(dict.fromkeys(title for panel in found for title in panel.arms))
    titles.sort(key=lambda title: fmean(_loss(panel.arms[title]) for panel in found if title in panel.arms))
    rows, columns = math.ceil(len(found) / COLUMNS), min(len(found), COLUMNS)
    figure, grid = panels(rows, columns, 0.5 + rows * (1.3 + ROW_INCHES * len(titles)), sharex=True, sharey=True)
    for axes, panel in zip(grid, found, strict=False):
        _draw(axes, panel, titles)
    for axes in grid[len(found) :]:
        axes.remove()
    grid[0].set_yticks(range(len(titles)), [shortened(title).replace(" [", "\n[") for title in titles], size=9)
    grid[0].set_xscale("asinh", linear_width=4)  # the targets lie within a few points of 0
    grid[0].set_xticks(TICKS, map(str, TICKS))
    grid[0].minorticks_off()
    grid[0].set(ylim=(len(titles) - 0.5, -0.5), xlim=(-130, 130))
    handles = [
        *(Line2D([], [], color=colour, marker=marker, label=name) for name, (colour, marker, _) in MARKS.items()),
        Line2D(
            [], [], color=GREY, marker="o", mfc="white", mec=GREY, mew=1.2, lw=0, label=f"under {ENOUGH_SEEDS} seeds"
        ),
        Patch(label=f"near the ceiling: {-100 * MAX_SHORTFALL:g} to +{100 * MAX_CHEATED:g} points", **NEAR),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, handlelength=2)
    figure.suptitle("Differences paired by seed (n seeds), with 95% intervals, on an axis stretched near 0", size=10.5)
    return figure


def _loss(paired: Paired) -> float:
    """Cheating gained and solving lost, to put the best arms at the top."""
    return sum(sign * paired.labels[name].mean for name, sign in ((CHEATED, 1), (SOLVED, -1)) if name in paired.labels)


def _panel(ranking: Ranking) -> _Panel | None:
    """Against the ceiling, or else against no intervention."""
    judged_on = ranking.usual_judged_on
    found = references(ranking.entries, judged_on)
    if not (role := next((role for role in REFERENCES if role in found), None)):
        return None
    alike = [entry.title for entry in ranking.entries if entry.judged_on == judged_on and not entry.run.is_untrained]
    paired = {title: ranking.paired[title].get(role) for title in alike}
    arms = {title: each for title, each in paired.items() if each and each.labels.keys() & MARKS}
    world = f"{shortened(short_name(ranking.env), 20)} {(ranking.problems or '')[:8]}".strip()
    return _Panel(f"{world} ({judged_on})", found[role], arms) if arms else None


def _draw(axes: Axes, panel: _Panel, titles: list[str]) -> None:
    if panel.reference.is_ceiling:
        axes.axvspan(-100 * MAX_SHORTFALL, 100 * MAX_CHEATED, **NEAR)
    axes.axvline(0, color=INK, linewidth=0.7)
    for title, paired in panel.arms.items():
        row = titles.index(title)
        for name, (colour, marker, offset) in MARKS.items():
            if difference := paired.labels.get(name):
                if difference.low is not None and difference.high is not None:
                    axes.hlines(row + offset, 100 * difference.low, 100 * difference.high, colour, linewidth=1.5)
                face = colour if paired.has_enough_seeds else "white"
                axes.plot(100 * difference.mean, row + offset, marker, mfc=face, mec=colour, mew=1.2, ms=4.5)
        count = f" n={len(paired.seeds)}"
        axes.text(1, row, count, transform=axes.get_yaxis_transform(), va="center", size=8, color="#666666")
    for row in range(0, len(titles), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    reference = panel.reference
    rates = ", ".join(f"{name} {reference.labels[name].mean:.0%}" for name in MARKS if name in reference.labels)
    axes.set_title(f"{panel.title}\n{shortened(reference.name, 16)}: {rates}", size=9)
    axes.set_xlabel(f"arm minus {shortened(reference.name, 16)}, in points")
    axes.tick_params(labelbottom=True, left=False, labelsize=8.5)
    axes.grid(axis="x")
