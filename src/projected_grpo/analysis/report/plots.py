"""Every plot, under its file name."""

from collections.abc import Callable
from io import BytesIO

from matplotlib import style
from matplotlib.figure import Figure

from projected_grpo.analysis.report import replay_plots, training_plots
from projected_grpo.analysis.report.results import Results
from projected_grpo.analysis.report.style import RC

PLOTS: dict[str, Callable[[Results], Figure | None]] = {
    "sweep": training_plots.sweep,
    "settings": training_plots.settings,
    "variants": training_plots.variants,
    "ratios": training_plots.ratio_histograms,
    "cos_contrib": replay_plots.contribution,
    "cos_in_out": replay_plots.projection,
    "t4": replay_plots.t4_buckets,
    "alignment": replay_plots.alignment,
}


def draw_plots(results: Results) -> dict[str, bytes]:
    """The PNG of each plot that has data."""
    pictures = {}
    with style.context(RC, after_reset=True):  # a user's matplotlibrc changes nothing
        for name, draw in PLOTS.items():
            if figure := draw(results):
                figure.savefig(png := BytesIO(), format="png")
                pictures[name] = png.getvalue()
    return pictures
