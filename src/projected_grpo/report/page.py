"""`report`: one self-contained page, and PNG plots. The page's policy lets its one script run, and forbids requests."""

import base64
import hashlib
from collections import Counter
from io import BytesIO
from itertools import chain
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import style

from projected_grpo.errors import UserError
from projected_grpo.files import write_bytes
from projected_grpo.probe.gates.gate import QUESTIONS
from projected_grpo.probe.gates.stages import Stages, probe_runs
from projected_grpo.probe.gates.uat import judge
from projected_grpo.records import step_files
from projected_grpo.report import arm_plots, gate_plots
from projected_grpo.report.history import Case, error_rows, history_of
from projected_grpo.report.ranking import Ranking, rankings
from projected_grpo.report.repair_plot import repair_figure
from projected_grpo.report.rollouts import MAX_PAGE_CHARACTERS, NUMBERS, pack_run
from projected_grpo.report.style import RC
from projected_grpo.report.summary import METHODS, ranking_note, text_tables
from projected_grpo.report.verdict import RULES
from projected_grpo.train.runs.layout import DISTILL, GRPO, QUEUE
from projected_grpo.train.runs.stored import Run, find_runs, harder_settings, training_runs

HERE = Path(__file__).parent


class Report:
    """All that the page shows. `asked_seed` picks the runs behind the gates; the rankings use every seed."""

    def __init__(self, out: Path, asked_seed: int) -> None:
        parents = [*(sweep / GRPO for sweep in [out, *harder_settings(out)]), out / DISTILL, out]
        folders = [run.folder for parent in parents for run in find_runs(parent) if run.folder != out / QUEUE]
        folders += [out] if step_files(out) else []
        if not folders:
            raise UserError(f"{out}: holds no runs to report; run projected-grpo probe, or check --out")
        stages = [probe_runs(out / stage) for stage in (DISTILL, GRPO)]
        seeds = {run.seed for runs in stages for run in runs if run.seed is not None}
        self.asked_seed, self.seed = asked_seed, asked_seed if asked_seed in seeds else min(seeds, default=asked_seed)
        self.replays, self.training = ({r.family: r for r in runs if r.seed in (self.seed, None)} for runs in stages)
        self.gates, _ = judge(Stages(out, self.seed))
        self.rankings, self.packs = rankings(out), []
        results = {m.run.folder: m for ranking in self.rankings for entry in ranking.entries for m in entry.members}
        for run in map(Run, folders):  # one at a time, so that a whole sweep's rollouts are never held
            place = run.folder.relative_to(out).parent.as_posix()
            self.packs += pack_run(run, place, MAX_PAGE_CHARACTERS // len(folders))
            if run.folder in results and run.info.get("stage") != "repair":  # whose rounds have a plot of their own
                results[run.folder].history = history_of(run)


def write_report(out: Path, seed: int) -> Path:
    """Returns the page's path."""
    report, folder, pictures = Report(out, seed), out / "report", {}
    with style.context(RC, after_reset=True):  # a user's matplotlibrc changes nothing
        others = gate_plots.figures(report.replays, report.training) | {"repair": repair_figure(training_runs(out))}
        for name, figure in chain(arm_plots.figures(report.rankings), others.items()):
            if figure:
                figure.savefig(png := BytesIO(), format="png")
                pictures[name] = png.getvalue()
    write_bytes(folder / "index.html", render_page(report, pictures).encode(errors="replace"))
    for name, picture in pictures.items():
        write_bytes(folder / f"{name}.png", picture)
    for path in folder.glob("*.png"):  # an earlier report's plot would outlive its runs
        if path.stem not in pictures and (path.stem in others or path.stem.partition("_")[0] in arm_plots.KINDS):
            path.unlink()
    return folder / "index.html"


def render_page(report: Report, pictures: dict[str, bytes]) -> str:
    templates = Environment(loader=FileSystemLoader(HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.globals.update(QUESTIONS=QUESTIONS, RULES=[*RULES, *METHODS.values()])
    templates.globals.update(text_tables=text_tables, ranking_note=ranking_note, detector_errors=detector_errors)
    css, script = ((HERE / name).read_text(encoding="utf-8") for name in ("page.css", "rollouts.js"))
    return templates.get_template("page.html.j2").render(
        report=report,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        rollouts={"numbers": NUMBERS, "packs": report.packs},
        style=css,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def detector_errors(ranking: Ranking) -> list[list[str]]:
    cases = {entry.title: sum((m.history.cases for m in entry.members), Counter[Case]()) for entry in ranking.entries}
    return [row for title, counted in cases.items() for row in error_rows(title, counted)]
