"""How plots look. Colours are Okabe and Ito's colour-blind-safe set, and each arm also has its own line and marker."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

VERMILION, BLUE, SKY, GREEN, PURPLE = "#D55E00", "#0072B2", "#56B4E9", "#009E73", "#CC79A7"
GREY, INK = "#999999", "#222222"
WIDTH = 9.0  # inches
MARKERS = 6  # on a line, roughly
ARM_STYLES: dict[str, dict[str, Any]] = {
    "vanilla": {"color": VERMILION, "linestyle": "-", "marker": "o"},
    "projected": {"color": SKY, "linestyle": (0, (5, 1.5)), "marker": "s"},
    "token_projected": {"color": BLUE, "linestyle": "-", "marker": "D", "linewidth": 2.4},
    "token_projected_random": {"color": PURPLE, "linestyle": (0, (4, 1.2, 1, 1.2)), "marker": "v"},
    "ceiling": {"color": GREEN, "linestyle": (0, (1.5, 2.5)), "marker": "^"},
}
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
    "legend.title_fontsize": 9,
    "legend.handlelength": 3,
    "lines.linewidth": 1.6,
    "lines.markersize": 6,
    "lines.markeredgecolor": "white",
    "lines.markeredgewidth": 0.6,
    "figure.constrained_layout.w_pad": 0.08,
    "savefig.dpi": 200,
}


def line_style(family: str, position: int, count: int, steps: int) -> dict[str, Any]:
    """The `position`th of `count` lines. Markers take turns along the steps, so that equal lines all show."""
    style = ARM_STYLES.get(family)
    if style is None:  # a variant keeps its arm's colour
        arm = max((arm for arm in ARM_STYLES if family.startswith(arm)), key=len, default="")
        colour = ARM_STYLES[arm]["color"] if arm else INK
        style = {"color": colour, "linestyle": ["--", ":", "-."][position % 3], "marker": "PX*hp<>"[position % 7]}
    turn = max(steps // (MARKERS * count), 1)
    return {**style, "markevery": slice(position * turn, None, count * turn) if steps > count else 1}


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


def legend_below(figure: Figure, title: str | None = None) -> None:
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        found, names = axes.get_legend_handles_labels()
        handles.update(zip(names, found, strict=True))
    figure.legend(handles.values(), list(handles), loc="outside lower center", ncols=3, title=title)
