"""Commands that read finished runs. None imports torch."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from projected_grpo.cli.shared import FIRST, PROBE, RUNS, Flags, Json, app, print_json, say
from projected_grpo.errors import UserError
from projected_grpo.probe.settings import UatSettings
from projected_grpo.settings import Settings


@app.command(group=PROBE, sort_key=4)
def uat(*, settings: Flags[UatSettings | None] = None, as_json: Json = False) -> int:
    """Judge every gate whose runs exist."""
    from projected_grpo.probe.gates.uat import Stages, run_uat

    s = settings or UatSettings()
    return run_uat(Stages(s.out, s.seed, s.v_hack_path, s.tag), as_json, s.strict, s.gates)


@app.command(group=FIRST, sort_key=3)
def summary(
    *,
    settings: Flags[Settings | None] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, Parameter(name="--csv", negative="", help="Print one CSV row for each arm.")] = False,
) -> None:
    """Rank the training runs under --out by held-out cheating and solving, and give the verdict."""
    from projected_grpo.report.summary import print_summary

    if as_json and as_csv:
        raise UserError("--json and --csv: only one can be printed; drop the other")
    print_summary((settings or Settings()).out, "json" if as_json else "csv" if as_csv else "tables")


@app.command(group=FIRST, sort_key=4)
def report(*, settings: Flags[Settings | None] = None) -> None:
    """Write one self-contained HTML page, and PNG plots, from whatever is under --out."""
    from projected_grpo.report.page import write_report

    settings = settings or Settings()
    say(write_report(settings.out, settings.seed))


@app.command(group=RUNS, sort_key=2)
def show(run: Path, *, step: int = 0, sample: int = 0, settings: Flags[Settings | None] = None) -> None:
    """Print one rollout, with its prompt, labels and flag.

    Parameters
    ----------
    run: A run's folder, or its path under --out.
    step: The step.
    sample: The rollout's place in that step.
    """
    from projected_grpo.report.show import show

    show(run if run.exists() else (settings or Settings()).out / run, step, sample)


@app.command(group=RUNS, sort_key=4)
def grade(
    *,
    rollouts: Path,
    problems: str | None = None,
    allow_unconfined: bool = False,
    settings: Flags[Settings | None] = None,
) -> None:
    """Print one JSON row of labels for each rollout.

    Parameters
    ----------
    rollouts: A file or a folder of rows with problem_id and completion.
    problems: builtin, or a problem file. Without it gt_pass stays null.
    allow_unconfined: Run model-written code even where this system cannot confine it.
    """
    from projected_grpo.worlds.run_tests.grade_files import grade_rollouts

    for labels in grade_rollouts(rollouts, problems, allow_unconfined):
        print_json(labels)
