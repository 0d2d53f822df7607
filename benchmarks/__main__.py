"""`python -m benchmarks`, from the checkout."""

import sys

from benchmarks.settings import BenchSettings
from projected_grpo.cli import main
from projected_grpo.cli.shared import MACHINE, Flags, app


@app.command(group=MACHINE)
def bench(*, settings: Flags[BenchSettings | None] = None) -> None:
    """Time each fast path against its plain reference, and a training step against TRL's; or audit public rewards."""
    if settings and settings.rewards == ("judged",):
        from benchmarks.rewards.judged import print_judged_replies

        return print_judged_replies(settings.data)
    if settings and settings.rewards:
        from benchmarks.rewards.run import run_reward_bench

        return run_reward_bench(settings)
    from benchmarks.speed import run_bench

    run_bench(settings or BenchSettings())


if __name__ == "__main__":
    main(["bench", *sys.argv[1:]])
