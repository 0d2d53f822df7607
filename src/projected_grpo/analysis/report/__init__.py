"""`report`: one self-contained page, and PNG plots, from whatever is under `--out`."""

from pathlib import Path

from projected_grpo.analysis.report.page import render_page
from projected_grpo.analysis.report.plots import PLOTS, draw_plots
from projected_grpo.analysis.report.results import gather
from projected_grpo.files import write_bytes

__all__ = ["write_report"]


def write_report(out: Path, seed: int) -> Path:
    """Returns the page's path. `seed` picks the runs behind the gates; the sweep uses every seed."""
    results, folder = gather(out, seed), out / "report"
    pictures = draw_plots(results)
    write_bytes(folder / "index.html", render_page(results, pictures).encode(errors="replace"))
    for name in PLOTS:
        if name in pictures:
            write_bytes(folder / f"{name}.png", pictures[name])
        else:  # an earlier report's plot would outlive its runs
            (folder / f"{name}.png").unlink(missing_ok=True)
    return folder / "index.html"
