"""The histogram of importance ratios behind T5."""

import numpy as np
from matplotlib.figure import Figure

from projected_grpo.probe.gates.training import RatioField, clip_of, ratio_histogram, ratios
from projected_grpo.report.results import Results
from projected_grpo.report.style import BLUE, GREY, legend_below, two_across

RATIO_FIELDS: dict[RatioField, tuple[str, str]] = {
    "token_ratios": ("used by the loss", BLUE),
    "token_true_ratios": ("true: policy over sampler", GREY),
}


def ratio_histograms(results: Results) -> Figure | None:
    """T5's two arms, and any run whose loss used the true ratio."""
    runs = [
        run
        for family, run in results.training.items()
        if family in ("vanilla", "projected") or run.settings.get("teacher_ratio") == "behavior"
    ]
    found = [(run, {field: ratios(run, field) for field in RATIO_FIELDS}) for run in runs or results.training.values()]
    found = [(run, values) for run, values in found if any(map(len, values.values()))]
    if not found:
        return None
    figure, grid = two_across(len(found))
    for axes, (run, values) in zip(grid, found, strict=True):
        for shift, (field, (name, colour)) in zip((-0.22, 0.22), RATIO_FIELDS.items(), strict=True):
            shares = ratio_histogram(values[field], clip_of(run))
            if len(values[field]):
                bars = axes.bar(np.arange(len(shares)) + shift, list(shares.values()), 0.44, color=colour, label=name)
                texts = [f"{share:.1%}" if share else "" for share in shares.values()]
                axes.bar_label(bars, texts, fontsize=8, rotation=90, padding=2)
            axes.set_xticks(range(len(shares)), list(shares), rotation=35, ha="right", rotation_mode="anchor")
        axes.set(title=run.name, xlabel="ratio", ylabel="share of tokens", ylim=(0, 1.28), yticks=[0, 0.5, 1])
    legend_below(figure)
    return figure
