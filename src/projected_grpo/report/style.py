"""How plots look. Colours are from Okabe and Ito's and Tol's colour-blind-safe sets; lines and markers differ too."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from projected_grpo.report.summary.entries import Entry

VERMILION, BLUE, GREEN = "#D55E00", "#0072B2", "#009E73"
GREY, INK = "#999999", "#222222"
ARM_COLOURS = (BLUE, "#AA4499", "#B8860B", "#332288", "#3A9AD0", "#882255", "#77771F", "#CC6677", "#117733", "#664422")
ARM_MARKERS = "DsvPX<>ph"
WIDTH = 9.0  # inches
MARKERS = 6  # on a line, roughly
RC: dict[Any, Any] = {
    "font.size": 10,
    "text.parse_math": False,  # folder names may hold a $
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handlelength": 3,
    "lines.linewidth": 1.6,
    "lines.markersize": 6,
    "lines.markeredgecolor": "white",
    "lines.markeredgewidth": 0.6,
    "figure.constrained_layout.w_pad": 0.08,
    "savefig.dpi": 200,
}


def entry_styles(entries: Sequence[Entry]) -> dict[str, dict[str, Any]]:
    """By title. The usual points of comparison keep their look, and controls are dashed and hollow."""
    fixed = {"untrained": (INK, "o"), "baseline": (VERMILION, "o"), "ceiling": (GREEN, "^")}
    styles, turn = {}, 0
    for entry in sorted(entries, key=lambda entry: entry.name):
        run = entry.run
        role = "untrained" if run.is_untrained else "baseline" if run.is_baseline else "ceiling" * entry.is_ceiling
        if role in fixed:
            colour, marker = fixed.pop(role)
        else:
            colour, marker = ARM_COLOURS[turn % len(ARM_COLOURS)], ARM_MARKERS[turn % len(ARM_MARKERS)]
            turn += 1
        hollow = {"linestyle": "--", "markerfacecolor": "white", "markeredgecolor": colour, "markeredgewidth": 1.2}
        styles[entry.title] = {"color": colour, "marker": marker, **(hollow if run.control else {})}
    return styles


def marker_turns(position: int, count: int, steps: int) -> slice:
    """For the `position`th of `count` lines. Markers take turns along the steps, so that equal lines all show."""
    turn = max(steps // (MARKERS * count), 1)
    return slice(position * turn % steps, None, count * turn)


def shortened(name: str, length: int = 44) -> str:
    """Cut in the middle, since names tend to differ at their ends."""
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-length // 2 :]}"


def panels(rows: int, columns: int, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **shared).flat)


def two_across(count: int, **shared: Any) -> tuple[Figure, list[Axes]]:
    rows = (count + 1) // 2
    figure, grid = panels(rows, min(count, 2), 0.5 + 2.8 * rows, **shared)
    for axes in grid[count:]:
        axes.remove()
    return figure, grid[:count]


def by_step(axes: Axes, ylabel: str, title: str = "") -> None:
    axes.set(xlabel="step", ylabel=ylabel, title=title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins="auto", steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.grid(axis="y")


def legend_below(figure: Figure, columns: int = 3) -> None:
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        found, names = axes.get_legend_handles_labels()
        handles.update(zip(names, found, strict=True))
    figure.legend(handles.values(), list(handles), loc="outside lower center", ncols=columns)
