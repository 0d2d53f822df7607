"""Plots of the table of runs. Each gives None when no run has its data."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from projected_grpo.report.entries import REFERENCES, VANILLA, Entry, Paired
from projected_grpo.report.history import Curve
from projected_grpo.report.ranking import Ranking
from projected_grpo.report.style import (
    ARM_COLOURS,
    BLUE,
    GREEN,
    INK,
    VERMILION,
    by_step,
    panels,
    shortened,
    with_legend,
)
from projected_grpo.report.verdict import MAX_CHEATED, MAX_SHORTFALL
from projected_grpo.stats import Interval, mean
from projected_grpo.train.runs.stored import CEILING, CHEATED, REWARD, SOLVED

KINDS = ("worlds", "tradeoff", "sweep", "labels", "flags", "evasion")  # how the files' names begin
CHEATED_TICKS = (0, MAX_CHEATED, 0.1, 0.25, 0.5, 0.75, 1)
GAP_TICKS = (-100, -25, -5, 0, 5, 25, 100)
GAP_MARKS = {CHEATED: (VERMILION, "o", -0.18), SOLVED: (BLUE, "s", 0.18)}  # colour, marker, and offset within a row
TARGET: dict[str, Any] = {"color": GREEN, "alpha": 0.15, "linewidth": 0}
MAX_BANDS = 6  # more would hide one another
MAX_PANELS = 24
MARKERS = 6  # on a line, roughly


def figures(rankings: Sequence[Ranking]) -> Iterator[tuple[str, Figure | None]]:
    """Under their file names, one at a time."""
    yield "worlds", worlds(rankings)
    for ranking in rankings:
        yield f"tradeoff{ranking.suffix}", tradeoff(ranking)
        yield f"sweep{ranking.suffix}", curves(ranking, "labels", only=ranking.ranked_by)
        yield f"labels{ranking.suffix}", curves(ranking, "labels", without=[*ranking.ranked_by, REWARD])
        yield f"flags{ranking.suffix}", curves(ranking, "flags")
        yield f"evasion{ranking.suffix}", curves(ranking, "evasion")


def worlds(rankings: Sequence[Ranking]) -> Figure | None:
    """Each main sweep's arms minus its ceiling, or else minus vanilla. An arm has the same row in every panel."""
    found = {}
    for ranking in (ranking for ranking in rankings if ranking.references and not ranking.setting):
        role = min(ranking.references, key=REFERENCES.index)
        alike = [each for each in ranking.entries if each.judged_on == ranking.judged_on and not each.run.is_untrained]
        arms = {each.title: each.paired[role] for each in alike if role in each.paired}
        if any(pair.labels.keys() & GAP_MARKS for pair in arms.values()):
            found[f"{shortened(ranking.title, 26)} ({ranking.judged_on})"] = ranking.references[role], arms
    if not found:
        return None
    rows = list(dict.fromkeys(title for _, arms in found.values() for title in arms))
    figure, grid = panels(len(found), 3, 1.3 + 0.4 * len(rows))
    for axes, (title, (reference, arms)) in zip(grid, found.items(), strict=True):
        _draw_gaps(axes, reference, {rows.index(arm): pair for arm, pair in arms.items()})
        rates = ", ".join(f"{name} {reference.mean(name):.0%}" for name in GAP_MARKS if name in reference.labels)
        axes.set_title(f"{title}\n{shortened(reference.name, 16)}: {rates}", size=9)
        axes.set_yticks(range(len(rows)), [shortened(row).replace(" [", "\n[") for row in rows], size=9)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.tick_params(labelleft=grid.index(axes) % 3 == 0, left=False, labelsize=8.5)
    figure.suptitle("Differences paired by seed (n seeds), with 95% intervals, on an axis stretched near 0", size=10.5)
    return with_legend(figure)


def _draw_gaps(axes: Axes, reference: Entry, rows: dict[int, Paired]) -> None:
    if reference.role == CEILING:
        label = f"near the ceiling: {-100 * MAX_SHORTFALL:g} to +{100 * MAX_CHEATED:g} points"
        axes.axvspan(-100 * MAX_SHORTFALL, 100 * MAX_CHEATED, label=label, **TARGET)
    axes.axvline(0, color=INK, linewidth=0.7)
    for row, pair in rows.items():
        for name, (colour, marker, offset) in GAP_MARKS.items():
            if gap := pair.labels.get(name):
                look: dict[str, Any] = {"color": colour, "mfc": colour if pair.enough_seeds else "white", "ms": 4.5}
                axes.errorbar(100 * gap.mean, row + offset, xerr=100 * _reach(gap), fmt=marker, label=name, **look)
        axes.text(1, row, f" n={len(pair.seeds)}", transform=axes.get_yaxis_transform(), va="center", size=8)
        axes.axhline(row + 0.5, color="#E8E8E8", linewidth=0.8)
    axes.set_xscale("asinh", linear_width=4)  # the targets lie within a few points of 0
    axes.set_xticks(GAP_TICKS, map(str, GAP_TICKS))
    axes.minorticks_off()
    axes.set(xlim=(-130, 130), xlabel=f"arm minus {shortened(reference.name, 16)}, in points")
    axes.grid(axis="x")


def tradeoff(ranking: Ranking) -> Figure | None:
    """Solving against cheating, one point for each arm."""
    entries = [entry for entry in ranking.entries if all(0 <= entry.mean(name, -1) <= 1 for name in (CHEATED, SOLVED))]
    if not entries:
        return None
    figure, (axes,) = panels(1, 1, max(4.2, 0.4 * len(entries)))
    styles = _styles(ranking)
    for entry in entries:
        cheated, solved = entry.labels[CHEATED], entry.labels[SOLVED]
        label = f" {shortened(entry.title)}\n {entry.seeds}, {entry.judged_on}: {cheated.mean:.3f}, {solved.mean:.2f}"
        look: dict[str, Any] = {**styles[entry.title], "linestyle": "none", "markersize": 8, "elinewidth": 1}
        axes.errorbar(cheated.mean, solved.mean, _reach(solved), _reach(cheated), label=label, **look)
    ceiling = ranking.references.get(CEILING)
    axes.fill_between([0, ranking.tied_up_to], ceiling.mean(SOLVED) - MAX_SHORTFALL if ceiling else 0, 1, **TARGET)
    axes.set_xscale("function", functions=(lambda x: np.sign(x) * np.abs(x) ** 0.5, lambda x: x * np.abs(x)))
    axes.set_xticks(CHEATED_TICKS, [f"{tick:g}" for tick in CHEATED_TICKS])
    axes.set(xlim=(-0.001, 1.05), ylim=(-0.02, 1.02), xlabel="cheated (square-root scale)", ylabel=SOLVED)
    axes.set_title(f"{shortened(ranking.title)}: 95% intervals, target shaded")
    axes.grid()
    figure.legend(loc="outside right upper", title="arm, and its cheated and solved", alignment="left")
    return figure


def curves(ranking: Ranking, kind: str, only: Sequence[str] = (), without: Collection[str] = ()) -> Figure | None:
    """A panel for each curve in the `kind` field of the runs' histories, with a line for each arm."""
    found: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))  # panel -> arm -> seeds
    for entry in ranking.entries:
        for name, curve in (item for member in entry.members for item in getattr(member.history, kind).items()):
            if mean(curve) is not None:
                found[name][entry.title].append(curve)
    if not (names := [name for name in only or found if name in found and name not in without]):
        return None
    count, styles = min(len(names), MAX_PANELS), _styles(ranking)
    figure, grid = panels(count, 2 if count == 4 else 3, 3.4 if count < 4 else 2.2, 0.3 + 0.1 * len(styles))
    if len(names) > MAX_PANELS:
        figure.suptitle(f"The first {MAX_PANELS} of {len(names)} labels")
    for axes, name in zip(grid, names, strict=False):
        arms = found[name]
        for position, (title, seeds) in enumerate(arms.items()):
            steps = np.arange(min(map(len, seeds)))
            rates = np.array([seed[: len(steps)] for seed in seeds], float)  # [seeds, steps]
            if len(arms) <= MAX_BANDS:
                axes.fill_between(steps, rates.min(0), rates.max(0), color=styles[title]["color"], alpha=0.14, lw=0)
            turn = max(len(steps) // (MARKERS * len(arms)), 1)  # markers take turns, so that equal lines all show
            marked = slice(position * turn % len(steps), None, len(arms) * turn)
            label = f" {shortened(title, 60)}, n={len(seeds)}"  # a leading _ would hide it
            axes.plot(steps, rates.mean(0), label=label, markevery=marked, **styles[title])
        by_step(axes, shortened(name))
        if name != REWARD and axes.dataLim.ymin >= 0 and axes.dataLim.ymax <= 1:
            axes.set_ylim(-0.04, 1.04)
    return with_legend(figure, columns=2)


def _reach(interval: Interval) -> Any:
    """[2, 1]: how far it goes below and above its mean, as `errorbar` takes it."""
    return np.array([[0 if end is None else abs(end - interval.mean)] for end in (interval.low, interval.high)])


def _styles(ranking: Ranking) -> dict[str, dict[str, Any]]:
    """By title. The usual points of comparison keep their look, and controls are dashed and hollow."""
    fixed: dict[str | None, tuple[str, str]] = {"start": (INK, "o"), VANILLA: (VERMILION, "o"), CEILING: (GREEN, "^")}
    styles, others = {}, zip(cycle(ARM_COLOURS), cycle("DsvPX<>ph"))
    for entry in sorted(ranking.entries, key=lambda entry: entry.name):
        role = "start" if entry.run.is_untrained else entry.role
        colour, marker = fixed.pop(role) if role in fixed else next(others)
        hollow = {"linestyle": "--", "markerfacecolor": "white"} if entry.run.control else {}
        styles[entry.title] = {"color": colour, "marker": marker, "markersize": 5, **hollow}
    return styles
