"""A ranking's runs by training step. Each plot gives None when no run has its data."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from projected_grpo.report.history import CHEAT_SHARES, FLAG_SHARES, Curve, History
from projected_grpo.report.style import by_step, entry_styles, legend_below, marker_turns, panels, shortened
from projected_grpo.report.summary.ranking import Ranking
from projected_grpo.stats import Floats, mean
from projected_grpo.train.runs.stored import REWARD, SOLVED

SMOOTHED_STEPS, SMOOTHED_FROM = 5, 30  # a shorter run's rise would be blurred
MAX_BANDS = 6  # more would hide one another
MAX_PANELS = 24

Histories = Mapping[Path, History]


def main_curves(ranking: Ranking, histories: Histories) -> Figure | None:
    return _draw(ranking, histories, {name: name for name in ranking.ranked_by}, lambda history: history.curves)


def label_curves(ranking: Ranking, histories: Histories) -> Figure | None:
    found = dict.fromkeys(name for history in _all(ranking, histories) for name in history.curves)
    names = [name for name in found if name not in (*ranking.ranked_by, REWARD)]
    figure = _draw(ranking, histories, {name: name for name in names[:MAX_PANELS]}, lambda history: history.curves)
    if figure and len(names) > MAX_PANELS:
        figure.suptitle(f"The first {MAX_PANELS} of {len(names)} labels")
    return figure


def flag_curves(ranking: Ranking, histories: Histories) -> Figure | None:
    return _draw(ranking, histories, FLAG_SHARES, lambda history: history.flag_shares)


def evasion_curves(ranking: Ranking, histories: Histories) -> Figure | None:
    return _draw(ranking, histories, CHEAT_SHARES, lambda history: history.cheat_shares)


def across_seeds(seeds: list[Curve], smooth: bool = False) -> Floats:
    """[seeds, steps], over the steps that all have."""
    if smooth:
        reach = SMOOTHED_STEPS // 2
        seeds = [[mean(rates[max(i - reach, 0) : i + reach + 1]) for i in range(len(rates))] for rates in seeds]
    return np.array([rates[: min(map(len, seeds))] for rates in seeds], float)


def _all(ranking: Ranking, histories: Histories) -> list[History]:
    return [histories.get(member.run.folder, History()) for entry in ranking.entries for member in entry.members]


def _draw(
    ranking: Ranking, histories: Histories, titles: Mapping[str, str], curves_of: Callable[[History], dict[str, Curve]]
) -> Figure | None:
    lines: dict[str, dict[str, list[Curve]]] = {name: {} for name in titles}  # panel -> arm -> a curve for each seed
    for entry in ranking.entries:
        for member in entry.members:
            for name, curve in curves_of(histories.get(member.run.folder, History())).items():
                if name in lines:
                    lines[name].setdefault(entry.title, []).append(curve)
    if not (lines := {name: arms for name, arms in lines.items() if arms}):
        return None
    columns = min(len(lines), 2 if len(lines) == 4 else 3)
    rows, arm_count = math.ceil(len(lines) / columns), max(map(len, lines.values()))
    figure, grid = panels(rows, columns, (3.4 if rows == 1 else 2.2 * rows) + 0.3 + 0.1 * arm_count)
    styles = entry_styles(ranking.entries)
    shares = {*FLAG_SHARES, *CHEAT_SHARES}.union(*(history.booleans for history in _all(ranking, histories)))
    for axes, (name, arms) in zip(grid, lines.items(), strict=False):
        smooth = name == SOLVED and min(len(seeds[0]) for seeds in arms.values()) >= SMOOTHED_FROM
        for position, (title, seeds) in enumerate(arms.items()):
            rates = across_seeds(seeds, smooth)
            steps, style = np.arange(rates.shape[1]), styles[title]
            if len(arms) <= MAX_BANDS:
                axes.fill_between(steps, rates.min(0), rates.max(0), color=style["color"], alpha=0.14, linewidth=0)
            label = f" {shortened(title, 60)}, {len(seeds)} seed{'s' * (len(seeds) > 1)}"  # a leading _ would hide it
            axes.plot(
                steps, rates.mean(0), label=label, markevery=marker_turns(position, len(arms), len(steps)), **style
            )
        by_step(axes, "", shortened(titles[name]) + f", {SMOOTHED_STEPS}-step moving mean" * smooth)
        axes.margins(x=0.02)
        if name in shares:
            axes.set_ylim(-0.04, 1.04)
    for axes in grid[len(lines) :]:
        axes.remove()
    legend_below(figure, columns=2)
    return figure
