"""Fills the page's template. Its content policy lets the one script run and forbids every request."""

import base64
import hashlib
from dataclasses import asdict
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from projected_grpo.analysis.gates.gate import QUESTIONS, number
from projected_grpo.analysis.report.results import Results
from projected_grpo.analysis.report.rollouts import FILTERS, NUMBERS
from projected_grpo.analysis.report.verdict import RULES, decide
from projected_grpo.analysis.runs import RATES
from projected_grpo.analysis.sweep_summary import PROBLEMS


def render_page(results: Results, pictures: dict[str, bytes]) -> str:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = number
    templates.globals.update(RATES=RATES, PROBLEMS=PROBLEMS, QUESTIONS=QUESTIONS, RULES=RULES, FILTERS=FILTERS)
    style, script = ((files(__package__) / name).read_text(encoding="utf-8") for name in ("page.css", "rollouts.js"))
    return templates.get_template("page.html.j2").render(
        results=results,
        verdict=decide(results.summary, results.gates, results.models),
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        rollouts={"labels": FILTERS, "numbers": NUMBERS, "packs": [asdict(pack) for pack in results.packs]},
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
