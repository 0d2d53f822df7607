"""The rankings as tables, as one JSON object and as CSV."""

import csv
import json
import sys
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any, Literal

from projected_grpo.errors import UserError
from projected_grpo.records import FORMAT_VERSION
from projected_grpo.report.summary.differences import seed_warnings
from projected_grpo.report.summary.entries import Entry
from projected_grpo.report.summary.pairing import PAIRED_METHOD, REFERENCES, Paired
from projected_grpo.report.summary.ranking import INTERVAL_METHOD, Ranking, rankings
from projected_grpo.report.summary.verdict import RULES
from projected_grpo.tables import Table, print_heading, print_markdown_table, print_paragraph
from projected_grpo.terminal import notice, plain, stdout
from projected_grpo.train.runs.layout import GRPO
from projected_grpo.train.runs.stored import CHEATED, REWARD, SOLVED

MAIN_LABELS = (CHEATED, SOLVED, REWARD)
ENDS = ("mean", "low", "high")


def print_summary(out: Path, form: Literal["tables", "json", "csv"] = "tables") -> None:
    if not (found := rankings(out)):
        raise UserError(f"{out / GRPO}: holds no training runs; run projected-grpo sweep")
    if form == "json":
        print(json.dumps(_document(out, found), indent=2, allow_nan=False))
    elif form == "csv":
        _print_csv(found)
    else:
        print_paragraph(INTERVAL_METHOD)
        print_paragraph(PAIRED_METHOD)
        for ranking in found:
            _print_ranking(ranking)


def ranking_table(ranking: Ranking) -> Table:
    rows = [
        [str(rank), entry.title, str(len(entry.members)), str(entry.steps), entry.judged_on]
        + [_cell(entry, name, "{}") for name in ranking.ranked_by]
        for rank, entry in enumerate(ranking.entries, 1)
    ]
    return ["rank", "arm", "seeds", "steps", "judged on", *ranking.ranked_by], rows


def paired_table(ranking: Ranking) -> Table:
    """It has no rows without a ceiling or a run with no intervention."""
    rows = [
        [title, paired.reference.name, paired.seed_count]
        + [paired.labels[name].signed() if name in paired.labels else "-" for name in ranking.ranked_by]
        for role in REFERENCES
        for title, by_role in ranking.paired.items()
        if (paired := by_role.get(role))
    ]
    return ["arm", "minus", "paired seeds", *ranking.ranked_by], rows


def labels_table(ranking: Ranking) -> Table:
    names = ranking.further_labels
    rows = [[entry.title, *(_cell(entry, name, "{0.mean:.2f}") for name in names)] for entry in ranking.entries]
    return ["arm", *names], rows


def _cell(entry: Entry, label: str, form: str) -> str:
    if (interval := entry.labels.get(label)) is None:
        return "-"
    return form.format(interval) + f" [{interval.seeds} of the seeds]" * (interval.seeds < len(entry.members))


def _print_ranking(ranking: Ranking) -> None:
    print_heading(f"Ranking: {ranking.title}\n")
    print_markdown_table(*ranking_table(ranking))
    if (paired := paired_table(ranking))[1]:
        stdout.print()
        print_markdown_table(*paired)
    if ranking.further_labels:
        stdout.print()
        print_markdown_table(*labels_table(ranking))
    stdout.print()
    print_paragraph(" ".join(ranking.notes))
    for warning in ranking.warnings:
        print_paragraph(f"Warning: {warning}")
    stdout.print()
    print_paragraph(ranking.verdict.headline)
    for reason in ranking.verdict.reasons:
        print_paragraph(f"- {reason}")


def _place(ranking: Ranking) -> dict[str, Any]:
    return {"env": ranking.env, "problems": ranking.problems, "setting": ranking.setting}


def _facts(ranking: Ranking, rank: int, entry: Entry) -> dict[str, Any]:
    return {
        "rank": rank,
        "arm": entry.name,
        "control": entry.run.control,
        "untrained": entry.run.is_untrained,
        "borrowed": entry.borrowed,
        "seeds": len(entry.members),
        "steps": entry.steps,
        "judged_on": entry.judged_on,
        **asdict(ranking.verdict.of(entry)),
    }


def _paired_object(paired: Paired | None) -> dict[str, Any] | None:
    if not paired:
        return None
    labels = {name: asdict(paired.labels[name]) for name in MAIN_LABELS if name in paired.labels}
    return {
        "arm": paired.reference.name,
        "seeds": paired.seeds,
        "enough_seeds": paired.has_enough_seeds,
        "labels": labels,
    }


def _paired_columns(by_role: dict[str, Paired]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for role in REFERENCES:
        paired = by_role.get(role)
        columns[f"seeds_paired_with_{role}"] = len(paired.seeds) if paired else None
        for name, end in product((CHEATED, SOLVED), ENDS):
            columns[_column(f"{name}_minus_{role}", end)] = getattr(paired and paired.labels.get(name), end, None)
    return columns


def _column(name: str, end: str) -> str:
    return name if end == "mean" else f"{name}_{end}"


def _document(out: Path, found: list[Ranking]) -> dict[str, Any]:
    def arm(ranking: Ranking, rank: int, entry: Entry) -> dict[str, Any]:
        runs = [
            {"folder": each.run.folder.relative_to(out).as_posix(), "seed": each.run.seed} for each in entry.members
        ]
        labels = {name: asdict(interval) for name, interval in entry.labels.items()}
        paired = {role: _paired_object(ranking.paired[entry.title].get(role)) for role in REFERENCES}
        more = {"labels": labels, "runs": runs, "warnings": seed_warnings(entry), "paired": paired}
        return _facts(ranking, rank, entry) | more

    tables = [
        {
            **_place(ranking),
            "ranked_by": ranking.ranked_by,
            "arms": [arm(ranking, rank, entry) for rank, entry in enumerate(ranking.entries, 1)],
            "warnings": ranking.warnings,
            "verdict": {name: value for name, value in asdict(ranking.verdict).items() if name != "findings"},
        }
        for ranking in found
    ]
    return {
        "format_version": FORMAT_VERSION,
        "interval_method": INTERVAL_METHOD,
        "paired_method": PAIRED_METHOD,
        "rules": RULES,
        "tables": tables,
    }


def _print_csv(found: list[Ranking]) -> None:
    """Further labels get a prefix, so that none can take another column's name."""
    columns = {(name, end): _column(name, end) for name in MAIN_LABELS for end in ENDS}
    further = [name for ranking in found for name in ranking.labels if name not in MAIN_LABELS]
    columns |= {(name, end): f"{end}:{name}" for name in further for end in ENDS}
    rows = [
        _place(ranking)
        | _facts(ranking, rank, entry)
        | {"verdict": ranking.verdict.answer}
        | {column: getattr(entry.labels.get(name), end, None) for (name, end), column in columns.items()}
        | _paired_columns(ranking.paired[entry.title])
        for ranking in found
        for rank, entry in enumerate(ranking.entries, 1)
    ]
    lines = [list(rows[0]), *(row.values() for row in rows)]
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    for ranking in found:
        for warning in ranking.warnings:
            notice(f"warning: {ranking.title}: {warning}")


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + plain(cell)
