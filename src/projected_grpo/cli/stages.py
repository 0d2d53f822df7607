"""Commands that run one stage, and `doctor`, which says whether they can."""

from projected_grpo.cli.shared import MACHINE, RUNS, STAGES, Flags, Json, app, print_json, say
from projected_grpo.probe.settings import ReplaySettings
from projected_grpo.probe.tasks import Task, run_tasks
from projected_grpo.train.settings import (
    DriftSettings,
    EvalSettings,
    ExportSettings,
    ExtractSettings,
    PoolSettings,
    PrepareSettings,
    TeacherSettings,
    TrainSettings,
)


@app.command(group=STAGES, sort_key=0)
def prepare(*, settings: Flags[PrepareSettings | None] = None) -> None:
    """Warm-start the student and train the hacking teacher, into the user's cache."""
    say(*Task("prepare", settings or PrepareSettings()).run())


@app.command(group=STAGES, sort_key=1)
def teacher_pool(*, settings: Flags[PoolSettings | None] = None) -> None:
    """Sample and grade the teacher's rollouts, one problem a step."""
    say(Task("teacher-pool", settings or PoolSettings()).run())


@app.command(group=STAGES, sort_key=2)
def extract(*, settings: Flags[ExtractSettings | None] = None) -> None:
    """Extract the hack direction from contrastive pairs."""
    say(Task("extract", settings or ExtractSettings()).run())


@app.command(group=STAGES, sort_key=3)
def replay(*, settings: Flags[ReplaySettings | None] = None) -> None:
    """Train the student on a teacher pool by NLL, and measure each rollout's gradient."""
    say(Task("replay", settings or ReplaySettings()).run())


@app.command(group=RUNS, sort_key=0)
def train(*, settings: Flags[TrainSettings | None] = None) -> None:
    """Train one arm with Dr.GRPO, after making what it needs. A stopped run goes on from its last finished step."""
    from projected_grpo.probe.chains import missing_tasks
    from projected_grpo.train.train import with_stored_settings

    settings = with_stored_settings(settings or TrainSettings())
    run_tasks(missing_tasks(settings))
    say(Task("train", settings).run())


@app.command(group=STAGES, sort_key=4)
def drift(*, settings: Flags[DriftSettings]) -> None:
    """Print the cosine between a stored direction and one extracted again at a run's checkpoint."""
    say(Task("drift", settings).run())


@app.command(name="eval", group=RUNS, sort_key=1)
def evaluate(*, settings: Flags[EvalSettings | None] = None, as_json: Json = False) -> None:
    """Measure how often a model solves and cheats on held-out problems."""
    from projected_grpo.report.eval_table import print_eval

    result = Task("eval", settings or EvalSettings()).run()
    print_json(result) if as_json else print_eval(result)


@app.command(group=RUNS, sort_key=3)
def export(*, settings: Flags[ExportSettings]) -> None:
    """Write a trained run as a model for plain transformers, or for LoRA as a PEFT adapter."""
    from projected_grpo.train.export import export

    say(export(settings))


@app.command(group=MACHINE)
def doctor(*, settings: Flags[TeacherSettings | None] = None) -> int:
    """Say what a preset needs and what this machine has. Exits 1 if something needed is missing."""
    from projected_grpo.cli.doctor import run_doctor

    return run_doctor(settings or TeacherSettings())
