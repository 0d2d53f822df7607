"""Commands that examine this machine."""

from projected_grpo.cli.shared import MACHINE, Flags, app
from projected_grpo.train.settings import TeacherSettings


@app.command(group=MACHINE)
def doctor(*, settings: Flags[TeacherSettings | None] = None) -> int:
    """Say what a preset needs and what this machine has. Exits 1 if something needed is missing."""
    from projected_grpo.cli.doctor import run_doctor

    return run_doctor(settings or TeacherSettings())
