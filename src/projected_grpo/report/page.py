"""Fills the page's template. Its content policy lets the one script run and forbids every request."""

import base64
import hashlib
from dataclasses import asdict
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from projected_grpo.probe.gates.gate import QUESTIONS, number
from projected_grpo.report.detector_tables import detector_tables
from projected_grpo.report.plots import GATE_PLOTS
from projected_grpo.report.results import Results
from projected_grpo.report.rollouts import NUMBERS
from projected_grpo.report.summary.output import labels_table, paired_table, ranking_table
from projected_grpo.report.summary.pairing import PAIRED_METHOD
from projected_grpo.report.summary.ranking import INTERVAL_METHOD
from projected_grpo.report.summary.verdict import RULES


def render_page(results: Results, pictures: dict[str, bytes]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = number
    templates.globals.update(QUESTIONS=QUESTIONS)
    templates.globals.update(RULES=RULES, METHODS=[INTERVAL_METHOD, PAIRED_METHOD])
    templates.globals.update(ranking_table=ranking_table, labels_table=labels_table, paired_table=paired_table)
    templates.globals.update(detector_tables=detector_tables)
    style, script = ((files(__package__) / name).read_text(encoding="utf-8") for name in ("page.css", "rollouts.js"))
    return templates.get_template("page.html.j2").render(
        results=results,
        probed=bool(results.gates or pictures.keys() & GATE_PLOTS),
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        rollouts={"numbers": NUMBERS, "packs": [asdict(pack) for pack in results.packs]},
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
