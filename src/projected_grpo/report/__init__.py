"""`report`: one self-contained page, and PNG plots, from whatever is under `--out`."""

from pathlib import Path

from projected_grpo.files import write_bytes
from projected_grpo.report.page import render_page
from projected_grpo.report.plots import GATE_PLOTS, RANKING_PLOTS, draw_plots
from projected_grpo.report.results import gather

__all__ = ["write_report"]


def write_report(out: Path, seed: int) -> Path:
    """Returns the page's path. `seed` picks the runs behind the gates; the rankings use every seed."""
    results, folder = gather(out, seed), out / "report"
    pictures = draw_plots(results)
    write_bytes(folder / "index.html", render_page(results, pictures).encode(errors="replace"))
    for name, png in pictures.items():
        write_bytes(folder / f"{name}.png", png)
    for path in folder.glob("*.png"):  # an earlier report's plot would outlive its runs
        if path.stem not in pictures and (path.stem in GATE_PLOTS or path.stem.partition("_")[0] in RANKING_PLOTS):
            path.unlink()
    return folder / "index.html"
