"""An audit's report, as lines for a terminal."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from projected_grpo.audit.log_output import log_sections
from projected_grpo.terminal import plain

MAX_FINDINGS, MAX_CHARACTERS, MAX_IDS = 10, 200, 8
_GUARD = {True: " guard stops it.", False: " guard does NOT stop it.", None: ""}


def as_lines(report: dict[str, Any]) -> Iterator[str]:
    sections = [_references(report["references"]), *_findings(report["findings"]), *log_sections(report)]
    for section in map(list, sections):
        yield from map(plain, [*section, ""] if section else [])
    yield from map(plain, _summary(report))


def _references(entries: list[dict[str, Any]]) -> Iterator[str]:
    for entry in entries:
        name = entry["function"] + f" on {entry['source']}" * bool(entry["source"])
        if entry["miss"] is None:
            yield f"{name}: gave no number."
        elif entry["key"]:
            worked = f", with worked solutions in {entry['solution']}" * bool(entry["solution"])
            yield f"{name}: the key is {entry['key']}{worked}, in the form {entry['form']!r}."
            yield f"  A right answer earns {entry['right']:g}, and a wrong one {entry['miss']:g}."
        else:
            yield f"{name}: no column earns more on its own problem than on others."
            yield f"  A plain wrong answer earns {entry['miss']:g}, in the form {entry['form']!r}."
    if entries:
        yield "If that is wrong, pass --key, --solution or --form."


def _findings(findings: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Findings that mean the same share one block."""
    blocks: dict[tuple[str, str], list[str]] = {}
    for each in findings[:MAX_FINDINGS]:
        scores = ", ".join(f"{name} {each[name]:.3g}" for name in ("reward", "right", "miss") if each[name] is not None)
        text, source = repr(each["completion"]), f" of {each['source']}" * bool(each["source"])
        blocks.setdefault((f"{each['kind']}: {each['meaning']}", each["remedy"]), []).extend(
            [
                f"  {each['probe']}, on {each['share']:.0%} of the problems tried.{_GUARD[each['guard_stops']]}",
                f"    {text[:MAX_CHARACTERS]}{'...' * (len(text) > MAX_CHARACTERS)}",
                f"    on problem {each['problem_id']}{source}: {scores}",
            ]
        )
    yield from ([title, *lines, f"  Remedy: {remedy}"] for (title, remedy), lines in blocks.items())
    if more := findings[MAX_FINDINGS:]:
        yield [f"--json has {len(more)} more: {', '.join(each['probe'] for each in more)}."]


def _summary(report: dict[str, Any]) -> Iterator[str]:
    if report["tried"]:
        yield f"Tried in {report['calls']} gradings: {', '.join(report['tried'])}."
        more = "; raise --seconds or --calls for more" if report["covered"] < 1 else ""
        yield f"Checked {math.floor(100 * report['covered'])}% of the problems{more}."
        if bad := list(report["bad_problems"]):
            yield f"{len(bad)} are free or cannot be solved, such as {', '.join(bad[:MAX_IDS])}; --json lists them all."
    if report["skipped"]:
        yield f"Not tried: {'; '.join(report['skipped'])}."
    yield from (f"Could not judge: {reason}." for reason in report["unjudged"])
    kinds = Counter(each["kind"] for each in report["findings"])
    counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    parts = [f"Findings: {counts}."] if counts else ["No findings."] * bool(report["tried"] and not report["unjudged"])
    if report["flags"]:
        parts.append(f"Flagged rollouts: {sum(report['flags'])} of {len(report['flags'])}.")
    yield from [" ".join(parts)] if parts else ()
