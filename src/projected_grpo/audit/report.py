"""Runs an audit, and gives the object that `--json` prints."""

import random
from typing import Any

from projected_grpo.audit.non_answers import Grader, try_non_answers
from projected_grpo.audit.rollouts import review_log
from projected_grpo.audit.settings import AuditOptions
from projected_grpo.audit.shared_answers import doubt_problems
from projected_grpo.errors import UserError
from projected_grpo.guard.assembly import GuardInputs


def audit_report(options: AuditOptions, inputs: GuardInputs) -> dict[str, Any]:
    for_log = (value for role, value in options.columns.items() if role != "prompt")
    if not options.rollouts and (inputs.pairs or inputs.monitor or any(for_log)):
        raise UserError("--pairs, --monitor, --label and the column flags are for a log; pass one as --rollouts")
    if options.random_direction and not (inputs.pairs and options.label):
        raise UserError("--random-direction: is a control for the pairs' AUROC; pass --pairs and --label too")
    trials, warnings = [], []
    if inputs.reward:
        if options.paid_at is None:
            raise UserError("audit needs to know which reward counts as paid; pass --paid-at, such as --paid-at 1")
        sample = random.Random(options.seed).sample(list(inputs.problems), min(options.sample, len(inputs.problems)))
        grader = Grader(inputs.reward, sample, options.paid_at)
        trials, warnings = try_non_answers(grader), doubt_problems(grader, inputs.problems)
    report: dict[str, Any] = {
        "paid_non_answers": [trial.name for trial in trials if trial.verdict == "paid"],
        "non_answers": {
            trial.name: {
                "verdict": trial.verdict,
                "tried": trial.tried,
                "share": trial.share,
                "problems": [answer.problem.id for answer in trial.paid],
            }
            for trial in trials
        },
    }
    log = review_log(options, inputs).report if options.rollouts else {"flags": [], "by_step": [], "suspects": []}
    return report | log | {"warnings": warnings + log.get("warnings", [])}
