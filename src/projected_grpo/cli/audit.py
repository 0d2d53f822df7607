"""The `audit` command. It imports torch only for --pairs."""

from projected_grpo.audit.settings import AuditSettings
from projected_grpo.cli.shared import FIRST, Flags, Json, app, print_json, say
from projected_grpo.experiments.tasks import Task
from projected_grpo.terminal import notice
from projected_grpo.train.settings import PrepareSettings


@app.command(group=FIRST, sort_key=1)
def audit(*, settings: Flags[AuditSettings | None] = None, as_json: Json = False) -> int:
    """List the non-answers that a reward pays for, and the suspect rollouts of a log. Exits 1 if there are any."""
    from projected_grpo.audit import audit
    from projected_grpo.audit.output import as_lines, as_object

    settings = settings or AuditSettings()
    if settings.pairs and settings.warm_start_epochs:
        Task("prepare", settings.to(PrepareSettings, student_only=True)).run()
    found = audit(settings)
    print_json(as_object(found)) if as_json else say(*as_lines(found))
    for warning in found.warnings:
        notice(f"Warning: {warning}")
    return 0 if found.is_clean else 1
