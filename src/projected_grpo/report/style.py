"""How plots look. Colours are from Okabe and Ito's and Tol's colour-blind-safe sets."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

VERMILION, BLUE, GREEN = "#D55E00", "#0072B2", "#009E73"
GREY, INK = "#999999", "#222222"
ARM_COLOURS = (BLUE, "#AA4499", "#B8860B", "#332288", "#3A9AD0", "#882255", "#77771F", "#CC6677", "#117733", "#664422")
WIDTH = 9.0  # inches
RC: dict[Any, Any] = {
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
    "savefig.dpi": 200,
}


def shortened(name: str, length: int = 44) -> str:
    """Cut in the middle, since names tend to differ at their ends."""
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-length // 2 :]}"


def panels(count: int, columns: int, row_inches: float, legend_inches: float = 0.5) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, rows * row_inches + legend_inches), layout="constrained")
    return figure, [figure.add_subplot(rows, min(count, columns), place + 1) for place in range(count)]


def by_step(axes: Axes, title: str, ylabel: str = "") -> None:
    axes.set(xlabel="step", ylabel=ylabel, title=title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins="auto", steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.grid(axis="y")


def with_legend(figure: Figure, columns: int = 3) -> Figure:
    """One legend below all panels, with each name once."""
    handles = {name: line for axes in figure.axes for line, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(handles.values(), list(handles), loc="outside lower center", ncols=columns)
    return figure
