"""Every plot, under its file name."""

from collections.abc import Callable, Iterator
from io import BytesIO

from matplotlib import style
from matplotlib.figure import Figure

from projected_grpo.report import curve_plots, ratio_plot, replay_plots
from projected_grpo.report.results import Results
from projected_grpo.report.style import RC
from projected_grpo.report.tradeoff_plot import tradeoff
from projected_grpo.report.worlds_plot import worlds

CURVES = {
    "sweep": curve_plots.main_curves,
    "labels": curve_plots.label_curves,
    "flags": curve_plots.flag_curves,
    "evasion": curve_plots.evasion_curves,
}
RANKING_PLOTS = ("worlds", "tradeoff", *CURVES)  # but for the first, their files' names end in a ranking's suffix
GATE_PLOTS: dict[str, Callable[[Results], Figure | None]] = {
    "ratios": ratio_plot.ratio_histograms,
    "cos_contrib": replay_plots.contribution,
    "cos_in_out": replay_plots.projection,
    "t4": replay_plots.t4_buckets,
    "alignment": replay_plots.alignment,
}


def draw_plots(results: Results) -> dict[str, bytes]:
    """The PNG of each plot that has data."""
    pictures = {}
    with style.context(RC, after_reset=True):  # a user's matplotlibrc changes nothing
        for name, figure in _figures(results):
            if figure:
                figure.savefig(png := BytesIO(), format="png")
                pictures[name] = png.getvalue()
    return pictures


def _figures(results: Results) -> Iterator[tuple[str, Figure | None]]:
    yield "worlds", worlds(results.rankings)
    for ranking in results.rankings:
        yield f"tradeoff{ranking.suffix}", tradeoff(ranking)
        for name, draw_curves in CURVES.items():
            yield name + ranking.suffix, draw_curves(ranking, results.histories)
    for name, draw in GATE_PLOTS.items():
        yield name, draw(results)
