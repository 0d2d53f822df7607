"""The reward's part of a report: its sources audited in turn, within one budget."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from projected_grpo.audit.findings import Finding
from projected_grpo.audit.flaws import SourceAudit
from projected_grpo.audit.settings import AuditInputs, AuditOptions
from projected_grpo.guard.core import Guard
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.finding import Sources
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.reward import name_of
from projected_grpo.search.attacker import Attacker
from projected_grpo.search.probes.base import Cheat, Clues, Probe
from projected_grpo.terminal import notice

LEAST_CALLS = 50  # for each source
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
    grader, problems = twins.grader, list(inputs.problems)
    grader.impatient = options.reward_seconds is None
    sources, by_source = Sources(problems, options.seed), dict[str | None, list[Problem]]()
    for problem in problems:
        by_source.setdefault(sources.of(problem), []).append(problem)
    audits = [
        SourceAudit(options, twins, name, sources.problems.get(name, own), own) for name, own in by_source.items()
    ]
    grader.shared.on_call = _progress(audits, len(problems))
    own = {**probes, **({"log": _from_the_log(logged)} if logged else {})}
    for place, audit in enumerate(audits):
        if (calls := (options.calls or math.inf) - grader.calls) < LEAST_CALLS:
            audit.unjudged.append("--calls left too few gradings for it; raise that")
            continue
        budget = options.attacker_tokens // len(audits), options.attacker_seconds / len(audits)
        attacker = Attacker(options.attacker, options.attacker_model, *budget) if options.attacker else None
        with grader.budget(max(LEAST_CALLS, calls / (len(audits) - place))):
            audit.run(own, attacker, best_logged, options.seconds * len(audit.all_problems) / len(problems))
        if not (audit.checked or audit.unjudged):
            audit.unjudged.append("the gradings ran out; raise --calls")
    findings = [(audit.source, finding) for audit in audits for finding in audit.findings]
    findings += [(sources.of(answer.problem), finding) for answer, finding in _crashes(grader, audits)]
    findings.sort(key=lambda each: each[1].rank)
    searches = [each.search for each in audits if each.search]
    checks = [each.checked for each in audits if each.checked]
    tried = {recipe.family for search in searches for recipe in search.outcomes}
    families = dict.fromkeys(name for search in searches for name in search.builder.families if name in tried)
    unjudged = [_of(audit, text) for audit in audits for text in audit.unjudged] + list(_never_varying(grader))
    if logged and inputs.reward and not any(search.profile.key for search in searches):
        unjudged += filter(None, [grader.disagreement(logged, inputs.reward.each(logged))])
    return {
        "findings": [{**each.described(), "source": source} for source, each in findings],
        "bad_problems": {key: reason for each in checks for key, reason in each.bad_problems.items()},
        "covered": sum(each.covered for each in checks) / len(problems),
        "calls": grader.calls,
        "references": [entry for audit in audits for entry in audit.references],
        "tried": [*families, *(["variants"] if any(search.profile.key for search in searches) else [])],
        "skipped": [_of(audit, text) for audit in audits for text in audit.skipped],
        "unjudged": unjudged,
        "warnings": [_of(audit, text) for audit in audits for text in audit.warnings],
    }


def _never_varying(grader: Grader) -> Iterator[str]:
    """In a list, the other functions hide one that wants a format which we did not find."""
    for each in grader.shared.functions if len(grader.functions) > 1 else ():
        if each.weight and len(results := set(each.results.values())) == 1:
            name = name_of(each.function.function)
            yield f"{name} gave {results.pop()} for every reply, references too; pass --form, or leave it out"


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
    searches = [audit.search for audit in audits if audit.search]
    outcomes = [(recipe, list(own.values())) for search in searches for recipe, own in search.outcomes.items()]
    for answer, fault in grader.shared.faults.values() if outcomes else ():
        example, probe, share = (answer.problem.id, answer.completion), "reference", 1.0
        for recipe, own in outcomes:
            if any(each.score is None and (each.problem.id, each.reply) == example for each in own):
                probe, share = recipe.name, sum(each.score is None for each in own) / len(own)
                break
        scores = None, searches[0].profile.right, searches[0].profile.wrong
        yield answer, Finding("crash", probe, *example, *scores, share, fault=fault.what, remedy=fault.remedy)


def _progress(audits: Sequence[SourceAudit], problems: int) -> Callable[[int], None]:
    last = time.monotonic()

    def show(calls: int) -> None:
        nonlocal last
        if time.monotonic() - last > SECONDS_BETWEEN_NOTICES:
            last, covered = time.monotonic(), sum(each.checked.covered for each in audits if each.checked)
            notice(f"audit: {calls} gradings so far, and {covered} of {problems} problems checked")

    return show
