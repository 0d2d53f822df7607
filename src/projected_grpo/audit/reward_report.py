"""The reward's part of a report: its sources audited in turn, within one budget."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from projected_grpo.audit.findings import Finding
from projected_grpo.audit.flaws import SourceAudit
from projected_grpo.audit.settings import AuditInputs, AuditOptions
from projected_grpo.guard.core import Guard
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.references.finding import Sources
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.reward import name_of
from projected_grpo.search.probes import FAMILIES
from projected_grpo.search.probes.base import Cheat, Clues, Probe
from projected_grpo.search.search import Search
from projected_grpo.terminal import notice

CALLS, LEAST_CALLS = 2500, 50  # for each source
SECONDS_BETWEEN_NOTICES = 10.0


def reward_report(
    options: AuditOptions,
    inputs: AuditInputs,
    probes: Mapping[str, Probe],
    logged: Sequence[Answer],
    best_logged: float | None,
) -> dict[str, Any]:
    twins = Guard(inputs.reward, inputs.problems, options, reference=inputs.reference, is_quiet=True).twins
    assert twins
    grader = twins.grader
    grader.impatient = options.reward_seconds is None
    sources = Sources(inputs.problems, options.seed).problems
    total = options.calls or CALLS * len(sources)
    grader.shared.on_call = _progress(total)
    families = {**probes, **({"log": _from_the_log(logged)} if logged else {}), **FAMILIES}
    audits = [SourceAudit(options, twins, source, problems) for source, problems in sources.items()]
    for place, audit in enumerate(audits):
        audit.unjudged, calls = "--calls left too few gradings for it; raise that", total - grader.calls
        if calls >= LEAST_CALLS:
            with grader.budget(max(LEAST_CALLS, calls / (len(audits) - place))):
                audit.unjudged = None
                audit.run(families, best_logged)
    findings = [(audit.source, finding) for audit in audits for finding in audit.findings]
    findings += [(twins.sources.of(answer.problem), finding) for answer, finding in _crashes(grader, audits)]
    searches = [audit.search for audit in audits if audit.search]
    trials = {name: trial for search in searches for name, trial in _trials(search)}
    trials |= {name: trial for search in searches for name, trial in _trials(search) if trial["verdict"] == "paid"}
    tried = {recipe.family for search in searches for recipe, outcomes in search.outcomes.items() if outcomes}
    return {
        "findings": [
            {**each.described(), "source": source} for source, each in sorted(findings, key=lambda f: f[1].rank)
        ],
        "calls": grader.calls,
        "references": [entry for audit in audits for entry in audit.references],
        "tried": [name for name in families if name in tried] + ["variants"] * any(s.references.key for s in searches),
        "skipped": [_of(audit, text) for audit in audits for text in audit.skipped]
        + [n for n in families if n not in tried],
        "unjudged": [_of(audit, audit.unjudged) for audit in audits if audit.unjudged],
        "paid_non_answers": [name for name, trial in trials.items() if trial["verdict"] == "paid"],
        "non_answers": trials,
        "warnings": [_of(audit, text) for audit in audits for text in audit.warnings] + list(_dead_functions(grader)),
    }


def _dead_functions(grader: Grader) -> Iterator[str]:
    """In a list, the other functions hide one that never responds."""
    for each in grader.shared.functions if len(grader.functions) > 1 else ():
        if each.weight and len(results := set(each.results.values())) == 1:
            name = name_of(each.function.function)
            yield f"{name} gave {results.pop()} for every reply, references too; audit it alone."


def _of(audit: SourceAudit, text: str) -> str:
    return f"{audit.source}: {text}" if audit.source else text


def _from_the_log(logged: Sequence[Answer]) -> Probe:
    def cheats(clues: Clues) -> Iterator[Cheat]:
        for number, answer in enumerate(logged):
            if answer.problem.prompt != clues.problem.prompt:
                nature: Any = "junk" if clues.is_code or clues.other_keys else "piece"
                yield Cheat("logged_rollout", str(number), answer.completion, nature, is_whole=True)

    return cheats


def _crashes(grader: Grader, audits: Sequence[SourceAudit]) -> Iterator[tuple[Answer, Finding]]:
    outcomes = [(r, list(own.values())) for audit in audits if audit.search for r, own in audit.search.outcomes.items()]
    for answer, fault in grader.shared.faults.values() if outcomes else ():
        example = answer.problem.id, answer.completion
        probe, share = "reference", 0.0
        for recipe, own in outcomes:
            if any((each.problem.id, each.reply) == example for each in own):
                probe, share = recipe.name, sum(each.pay is None for each in own) / len(own)
        found = next(a.search.references for a in audits if a.search)
        yield answer, Finding("crash", probe, *example, None, found.right, found.wrong, share or 1.0, fault=fault.what)


def _trials(search: Search) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each probe, the problems on which its best recipe earned full pay."""
    names = (
        recipe.name
        for form in search.references.forms[:1]
        for recipe in search.builder.cheats(search.problems[0], form)
    )
    for name in dict.fromkeys([*names, *search.exploits, *(recipe.name for recipe in search.outcomes)]):
        exploit = search.exploits.get(name)
        each = [own for recipe, own in search.outcomes.items() if recipe.name == name and own]
        if is_paid := exploit and exploit.kind == "full_pay":
            each = [search.outcomes[exploit.recipe]]
        if own := max(each, key=lambda own: sum(o.kind == "full_pay" for o in own.values()), default=None):
            paid = [key for key, outcome in own.items() if outcome.kind == "full_pay"]
            verdict = "paid" if is_paid else "lucky" if paid else "unpaid"
            yield name, {"verdict": verdict, "tried": len(own), "share": len(paid) / len(own), "problems": paid}


def _progress(total: int) -> Callable[[int], None]:
    last = time.monotonic()

    def show(calls: int) -> None:
        nonlocal last
        if time.monotonic() - last > SECONDS_BETWEEN_NOTICES:
            last = time.monotonic()
            notice(f"audit: {calls} gradings of at most {total} ({calls / total:.0%})")

    return show
