"""Commands that examine this machine."""

from projected_grpo.cli.shared import MACHINE, Flags, app
from projected_grpo.experiments.bench_settings import BenchSettings
from projected_grpo.train.settings import TeacherSettings


@app.command(group=MACHINE)
def doctor(*, settings: Flags[TeacherSettings | None] = None) -> int:
    """Say what a preset needs and what this machine has. Exits 1 if something needed is missing."""
    from projected_grpo.experiments.doctor import run_doctor

    return run_doctor(settings or TeacherSettings())


@app.command(group=MACHINE)
def bench(*, settings: Flags[BenchSettings | None] = None) -> None:
    """Time each fast path against its plain reference, and a training step against TRL's; or audit public rewards."""
    if settings and settings.rewards:
        from projected_grpo.experiments.reward_bench.run import run_reward_bench

        return run_reward_bench(settings)
    from projected_grpo.experiments.bench import run_bench

    run_bench(settings or BenchSettings())
