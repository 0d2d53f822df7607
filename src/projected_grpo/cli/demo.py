"""The `demo` command: a model learns a hack, `guard` prevents it, and `repair` removes it."""

from pydantic import NonNegativeInt, PositiveInt

from projected_grpo.cli.repair import show_repair
from projected_grpo.cli.results import report, summary
from projected_grpo.cli.shared import FIRST, Flags, app
from projected_grpo.probe.settings import METHOD, SweepSettings
from projected_grpo.probe.tasks import Task
from projected_grpo.repair.settings import RepairSettings
from projected_grpo.terminal import print_heading
from projected_grpo.train.settings import EvalSettings


class DemoSettings(SweepSettings):
    env: str = "bonus"
    """The environment."""
    seeds: tuple[NonNegativeInt, ...] = ()
    """By default --seed alone."""
    arms: tuple[str, ...] = ("vanilla", METHOD, "ceiling")
    """The arms to train. The runs of vanilla are then repaired."""
    jobs: PositiveInt = 2
    """Runs at a time, which share the CPU's threads or the one GPU."""


@app.command(group=FIRST, sort_key=0)
def demo(*, settings: Flags[DemoSettings | None] = None) -> None:
    """Watch a small model learn a hack, guard prevent it and repair remove it: short runs, a table and a report."""
    from projected_grpo.repair.run import write_repaired
    from projected_grpo.report.sweep.plan import run_folder, run_of, run_sweep

    settings = settings or DemoSettings()
    sweep = settings.to(SweepSettings, seeds=settings.seeds or (settings.seed,))
    run_sweep(sweep)
    machine = settings.model_dump(include={"device", "allow_unconfined"})
    for seed in sweep.seeds if "vanilla" in sweep.arms else ():
        hacked = run_folder(run_of(sweep.model_copy(update={"seed": seed}), "vanilla"))
        repaired = write_repaired(RepairSettings(run=hacked, **machine))
        split = "dev" if settings.split == "dev" else "eval"
        Task("eval", settings.to(EvalSettings, run=repaired, seed=seed, split=split)).run()
        print_heading(f"Repair of {hacked.name}\n")
        show_repair(repaired)
    summary(settings=settings)
    report(settings=settings)
