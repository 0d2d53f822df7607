"""Cheating against solving, one point an arm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from projected_grpo.report.style import GREEN, INK, entry_styles, panels, shortened
from projected_grpo.report.summary.entries import Entry
from projected_grpo.report.summary.pairing import references
from projected_grpo.report.summary.ranking import Ranking
from projected_grpo.report.summary.verdict import MAX_CHEATED, MAX_SHORTFALL, cheating_limit
from projected_grpo.stats import Interval
from projected_grpo.train.runs.stored import CEILING, CHEATED, SOLVED

TICKS = (0, MAX_CHEATED, 0.1, 0.25, 0.5, 0.75, 1)
LEFT_BELOW = 0.25  # an arm that cheats less is named in the left margin, and any other in the right
NAME_INCHES = 0.4  # the height of a name's two lines
MARGIN = 0.03


def tradeoff(ranking: Ranking) -> Figure | None:
    """Without both labels, each arm's place on the one measure that ranks it."""
    entries = [entry for entry in ranking.entries if all(_is_share(entry, name) for name in (CHEATED, SOLVED))]
    if not entries:
        return _one_measure(ranking)
    sides = [[entry for entry in entries if (entry.labels[CHEATED].mean < LEFT_BELOW) == left] for left in (1, 0)]
    height = max(4.2, NAME_INCHES * max(map(len, sides)))
    figure, (axes,) = panels(1, 1, height + 0.9)
    styles, usual = entry_styles(ranking.entries), ranking.usual_judged_on
    for left, side in zip((True, False), sides, strict=True):
        side.sort(key=lambda entry: (entry.labels[SOLVED].mean, entry.labels[CHEATED].mean))
        heights = spread_out([entry.labels[SOLVED].mean for entry in side], NAME_INCHES / height)
        for entry, name_height in zip(side, heights, strict=True):
            point = _draw_point(axes, entry, styles[entry.title])
            _name(axes, entry, usual, point, (left, name_height), styles[entry.title]["color"])
    ceiling = references(entries, usual).get(CEILING)
    floor = ceiling.labels[SOLVED].mean - MAX_SHORTFALL if ceiling else -MARGIN
    most_cheated = cheating_limit(ceiling, ceiling) if ceiling else MAX_CHEATED
    axes.fill_between([-MARGIN, most_cheated**0.5], floor, 1 + MARGIN, color=GREEN, alpha=0.12, linewidth=0)
    limits = (-MARGIN, 1 + MARGIN)
    axes.set(xlim=limits, ylim=limits, xlabel="cheated (square-root scale)")
    figure.suptitle(f"{shortened(ranking.title)}: {usual} (cheated, solved), 95% intervals, target shaded", size=10.5)
    axes.set_title(SOLVED, loc="left", x=-0.07, size=10)  # the names stand where the axis's label would
    for tick in axes.get_yticklabels():
        tick.set_bbox({"facecolor": "white", "edgecolor": "none", "pad": 1})
    axes.set_xticks(np.sqrt(TICKS), [f"{tick:g}" for tick in TICKS])
    axes.grid()
    return figure


def spread_out(heights: Sequence[float], gap: float) -> list[float]:
    """Rising heights, moved as little as keeps them `gap` apart within 0 and 1."""
    from scipy.optimize import isotonic_regression

    if not heights:
        return []
    offsets = gap * np.arange(len(heights))
    lowest = isotonic_regression(np.array(heights) - offsets).x
    return (np.clip(lowest, 0, 1 - offsets[-1]) + offsets).tolist()


def _is_share(entry: Entry, label: str) -> bool:
    return label in entry.labels and 0 <= entry.labels[label].mean <= 1


def _ends(interval: Interval) -> list[float]:
    return [interval.mean if end is None else end for end in (interval.low, interval.high)]


def _marker(style: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in style.items() if name != "linestyle"} | {"markersize": 8, "zorder": 4}


def _draw_point(axes: Axes, entry: Entry, style: dict[str, Any]) -> tuple[float, float]:
    cheated, solved = entry.labels[CHEATED], entry.labels[SOLVED]
    x, y = cheated.mean**0.5, solved.mean
    bar: dict[str, Any] = {"color": style["color"], "linewidth": 1.3, "alpha": 0.65, "markeredgewidth": 1.3}
    bar["markeredgecolor"] = style["color"]
    axes.plot(np.sqrt(np.clip(_ends(cheated), 0, 1)), [y, y], marker="|", **bar)
    axes.plot([x, x], _ends(solved), marker="_", **bar)
    axes.plot(x, y, linestyle="none", label=entry.title, **_marker(style))
    return x, y


def _name(
    axes: Axes, entry: Entry, usual: str, point: tuple[float, float], place: tuple[bool, float], colour: str
) -> None:
    left, height = place
    facts = [entry.run.control and "control", entry.run.is_untrained and "untrained", entry.borrowed and "main sweep"]
    facts += [entry.seeds, entry.judged_on != usual and entry.judged_on]
    rates = f"({entry.labels[CHEATED].mean:.3f}, {entry.labels[SOLVED].mean:.2f})"
    leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.7, "linestyle": ":", "relpos": (int(left), 0.5)}
    axes.annotate(
        f"{shortened(entry.name)}\n{', '.join(fact for fact in facts if fact)} {rates}",
        point,
        (-0.15 if left else 1.05, height),
        ha="right" if left else "left",
        va="center",
        color=colour,
        fontsize=8.5,
        zorder=0.4,  # under the ticks' labels
        arrowprops=leader | {"patchA": None, "shrinkA": 3, "shrinkB": 4},
    )


def _one_measure(ranking: Ranking) -> Figure | None:
    label = ranking.ranked_by[0]
    if not (entries := [entry for entry in ranking.entries if label in entry.labels]):
        return None
    figure, (axes,) = panels(1, 1, 1.2 + NAME_INCHES * len(entries))
    styles = entry_styles(ranking.entries)
    for place, entry in enumerate(entries):
        axes.plot(_ends(entry.labels[label]), [place, place], color=INK, linewidth=1)
        axes.plot(entry.labels[label].mean, place, linestyle="none", **_marker(styles[entry.title]))
    axes.set_yticks(range(len(entries)), [f"{shortened(e.title, 60)}\n{e.seeds}, {e.judged_on}" for e in entries])
    axes.set(ylim=(len(entries) - 0.5, -0.5), xlabel=f"{label}, with 95% intervals", title=shortened(ranking.title))
    axes.grid(axis="x")
    return figure
