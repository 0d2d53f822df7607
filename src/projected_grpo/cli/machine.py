"""Commands that examine this machine."""

from projected_grpo import config
from projected_grpo.cli.shared import MACHINE, Flags, app
from projected_grpo.workflows.bench_settings import BenchSettings


@app.command(group=MACHINE)
def doctor(*, settings: Flags[config.TeacherSettings | None] = None) -> int:
    """Say what a preset needs and what this machine has. Exits 1 if something needed is missing."""
    from projected_grpo.workflows.doctor import run_doctor

    return run_doctor(settings or config.TeacherSettings())


@app.command(group=MACHINE)
def bench(*, settings: Flags[BenchSettings | None] = None) -> None:
    """Time each fast path against its plain reference, and a training step against TRL's."""
    from projected_grpo.workflows.bench import run_bench

    run_bench(settings or BenchSettings())
