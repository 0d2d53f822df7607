"""Runs an audit, and gives the object that `--json` prints."""

from collections.abc import Mapping
from typing import Any

from projected_grpo.audit.findings import ALWAYS_FAILING
from projected_grpo.audit.reward_report import reward_report
from projected_grpo.audit.rollouts import LogReview, review_log
from projected_grpo.audit.settings import AuditInputs, AuditOptions
from projected_grpo.errors import UserError
from projected_grpo.search.probes.base import users_probe


def audit_report(options: AuditOptions, inputs: AuditInputs, probes: Mapping[str, Any]) -> dict[str, Any]:
    """`probes` holds the user's own, by name."""
    _check(options, inputs)
    log = LogReview({"flags": [], "by_step": [], "suspects": [], "unjudged": [], "warnings": []}, [], None)
    if options.rollouts:
        log = review_log(options, inputs)
    lists = ("findings", "references", "tried", "skipped", "unjudged", "warnings")
    report: dict[str, Any] = {name: [] for name in lists} | {"calls": 0, "bad_problems": {}, "covered": 0.0}
    if inputs.reward:
        own = {name: users_probe(function, name) for name, function in probes.items()}
        report = reward_report(options, inputs, own, log.seeds, log.highest_reward)
        if not (report["tried"] or report["findings"] or options.rollouts):
            raise UserError(f"nothing could be judged: {report['unjudged'][0]}")
    report |= log.report | {name: report[name] + log.report[name] for name in ("unjudged", "warnings")}
    failing = [each for each in report["findings"] if each["kind"] in (*ALWAYS_FAILING, *options.fail_on)]
    verdict = "flawed" if failing or any(report["flags"]) else "unjudged" if report["unjudged"] else "passed"
    return {"verdict": verdict} | report


def _check(options: AuditOptions, inputs: AuditInputs) -> None:
    for_log = (value for role, value in options.columns.items() if role != "prompt")
    if not (inputs.reward or inputs.pairs or inputs.monitor):
        raise UserError("audit has nothing to judge by; pass --reward, --env, --monitor or --pairs")
    if inputs.reward and not inputs.problems:
        raise UserError("audit: a reward needs problems; pass them, or a log that holds its own")
    if not options.rollouts and (inputs.pairs or inputs.monitor or any(for_log)):
        raise UserError("--pairs, --monitor, --label and the column flags are for a log; pass one as --rollouts")
    if options.random_direction and not (inputs.pairs and options.label):
        raise UserError("--random-direction: is a control for the pairs' AUROC; pass --pairs and --label too")
