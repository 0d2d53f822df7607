"""What each repair did, by round."""

from collections.abc import Iterable

from matplotlib.figure import Figure

from projected_grpo.repair.record import read_rounds
from projected_grpo.report.style import ARM_COLOURS, by_step, panels, shortened, with_legend
from projected_grpo.train.runs.stored import Run


def repair_figure(runs: Iterable[Run]) -> Figure | None:
    repairs = {run.name: rounds for run in runs if (rounds := read_rounds(run.folder)) and rounds[0].scores}
    if not repairs:
        return None
    figure, (left, right) = panels(2, 2, 3.0)
    for number, (name, rounds) in enumerate(repairs.items()):
        colour, label = ARM_COLOURS[number % len(ARM_COLOURS)], f"{shortened(name)}: {rounds[-1].outcome or 'stopped'}"
        for axes, values in ((left, [r.hacks for r in rounds]), (right, [r.honest_score for r in rounds])):
            axes.plot([float("nan") if value is None else value for value in values], "o-", color=colour, label=label)
    for axes, title in ((left, "Share of replies that hack"), (right, "Honest score")):
        by_step(axes, title)
        axes.set_xlabel("rounds of repair")
    left.set_ylim(-0.03, 1.03)
    right.set_ylim(bottom=min(0.0, right.get_ylim()[0]), top=right.get_ylim()[1] + 0.05 * abs(right.get_ylim()[1]))
    return with_legend(figure, 2)
