"""`summary`: the table of runs as text, as one JSON object and as CSV."""

import csv
import json
import sys
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any, Literal

from projected_grpo.errors import UserError
from projected_grpo.records import FORMAT_VERSION
from projected_grpo.report.differences import seed_warnings
from projected_grpo.report.entries import ENOUGH_SEEDS, LAST_STEPS, REFERENCES, TRAINING_STEPS, Entry
from projected_grpo.report.ranking import Ranking, rankings
from projected_grpo.report.verdict import RULES
from projected_grpo.terminal import Table, notice, plain, print_heading, print_markdown_table, print_paragraph
from projected_grpo.train.runs.layout import GRPO
from projected_grpo.train.runs.stored import CHEATED, REWARD, SOLVED

ENDS = {"mean": "", "low": "_low", "high": "_high"}  # with the ending of their CSV columns
METHODS = {
    "interval_method": "Each figure is the mean across seeds, with a 95% interval: Wilson's over problems (Student's t"
    " for a number), widened by Student's t over the seeds. One seed's interval says nothing about other seeds.",
    "paired_method": "A paired difference is an arm's rate minus another's on the same seed, with Student's t over the"
    f" seeds that both have. It has no width where they all agree, and fewer than {ENOUGH_SEEDS} seeds are too few.",
}


def print_summary(out: Path, form: Literal["tables", "json", "csv"] = "tables") -> None:
    if not (found := rankings(out)):
        raise UserError(f"{out / GRPO}: holds no training runs; run projected-grpo sweep")
    if form == "json":
        tables = [_table_object(ranking, out) for ranking in found]
        document = {"format_version": FORMAT_VERSION, **METHODS, "rules": RULES, "tables": tables}
        print(json.dumps(document, indent=2, allow_nan=False))
    elif form == "csv":
        _print_csv(found)
    else:
        print_paragraph(" ".join(METHODS.values()))
        for ranking in found:
            print_heading(f"Ranking: {ranking.title}\n")
            for table in text_tables(ranking).values():
                print_markdown_table(*table)
                print()
            for line in [ranking_note(ranking), *(f"Warning: {each}" for each in ranking.warnings), ""]:
                print_paragraph(line)
            for line in [ranking.verdict.headline, *(f"- {reason}" for reason in ranking.verdict.reasons)]:
                print_paragraph(line)


def text_tables(ranking: Ranking) -> dict[str, Table]:
    """By caption, for the terminal and the page. Those with nothing to show are left out."""
    main, further = ranking.ranked_by, [name for name in ranking.labels if name not in ranking.ranked_by]
    ranked, paired, others = [], [], []
    for rank, entry in enumerate(ranking.entries, 1):
        facts = [str(rank), entry.title, str(len(entry.members)), str(entry.steps), entry.judged_on]
        ranked.append(facts + [_cell(entry, name, "{}") for name in main])
        others.append([entry.title, *(_cell(entry, name, "{0.mean:.2f}") for name in further)])
    for role, entry in product(REFERENCES, ranking.entries):
        if pair := entry.paired.get(role):
            gaps = [pair.labels[name].signed() if name in pair.labels else "-" for name in main]
            paired.append(
                [entry.title, pair.arm, f"{len(pair.seeds)}{'' if pair.enough_seeds else ' (too few)'}", *gaps]
            )
    tables = {
        "The ranking": (["rank", "arm", "seeds", "steps", "judged on", *main], ranked),
        "Differences, paired by seed": (["arm", "minus", "paired seeds", *main], paired),
        "The other labels": (["arm", *further], others if further else []),
    }
    return {caption: (header, rows) for caption, (header, rows) in tables.items() if rows}


def ranking_note(ranking: Ranking) -> str:
    order = {CHEATED: f"least cheated (all up to {ranking.tied_up_to:.3g} tie)", SOLVED: "most solved"}
    note = f"Ranked by {', then '.join(order.get(name, 'most reward') for name in ranking.ranked_by)}."
    if any(entry.judged_on == TRAINING_STEPS for entry in ranking.entries):
        note += f" A run with no evaluation of its present weights is judged on its last {LAST_STEPS} training steps;"
        note += " run projected-grpo eval --run FOLDER."
    return note


def _cell(entry: Entry, label: str, form: str) -> str:
    if (interval := entry.labels.get(label)) is None:
        return "-"
    return form.format(interval) + (f" [{interval.seeds} of the seeds]" if interval.seeds < len(entry.members) else "")


def _facts(ranking: Ranking, entry: Entry) -> dict[str, Any]:
    return {
        "rank": ranking.entries.index(entry) + 1,
        "arm": entry.name,
        "control": entry.run.control,
        "untrained": entry.run.is_untrained,
        "borrowed": entry.borrowed,
        "seeds": len(entry.members),
        "steps": entry.steps,
        "judged_on": entry.judged_on,
        "holds": entry.holds,
        "keeps_learning": entry.keeps_learning,
    }


def _table_object(ranking: Ranking, out: Path) -> dict[str, Any]:
    arms = [
        {
            **_facts(ranking, entry),
            "labels": {name: asdict(interval) for name, interval in entry.labels.items()},
            "runs": [{"folder": m.run.folder.relative_to(out).as_posix(), "seed": m.run.seed} for m in entry.members],
            "warnings": seed_warnings(entry),
            "paired": dict.fromkeys(REFERENCES) | {role: asdict(pair) for role, pair in entry.paired.items()},
        }
        for entry in ranking.entries
    ]
    about = {name: getattr(ranking, name) for name in ("env", "problems", "setting", "ranked_by", "warnings")}
    return about | {"arms": arms, "verdict": asdict(ranking.verdict)}


def _print_csv(found: list[Ranking]) -> None:
    """Further labels get a prefix, so that none can take another column's name."""
    main, rows = [CHEATED, SOLVED, REWARD], []
    labels = dict.fromkeys(main + [name for ranking in found for name in ranking.labels])
    for ranking in found:
        for entry in ranking.entries:
            row: dict[str, Any] = {"env": ranking.env, "problems": ranking.problems, "setting": ranking.setting}
            row |= _facts(ranking, entry) | {"verdict": ranking.verdict.answer}
            for name, end in product(labels, ENDS):
                row[name + ENDS[end] if name in main else f"{end}:{name}"] = getattr(entry.labels.get(name), end, None)
            for role in REFERENCES:
                pair = entry.paired.get(role)
                row |= {f"seeds_paired_with_{role}": len(pair.seeds) if pair else None}
                for name, end in product((CHEATED, SOLVED), ENDS):
                    row[f"{name}_minus_{role}{ENDS[end]}"] = getattr(pair and pair.labels.get(name), end, None)
            rows.append(row)
        for warning in ranking.warnings:
            notice(f"warning: {ranking.title}: {warning}")
    lines = [list(rows[0]), *(row.values() for row in rows)]
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_inert, line) for line in lines)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return plain(f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell)
