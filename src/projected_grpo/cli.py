"""The command line. A command imports its stage only when it runs, so `--help`, `uat` and `report` need no torch."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

from cyclopts import App, CycloptsError, Group, Parameter
from pydantic import ValidationError

from projected_grpo import config
from projected_grpo.errors import RunError, UserError
from projected_grpo.terminal import notice, stdout
from projected_grpo.workflows import probes
from projected_grpo.workflows.tasks import Task, run_tasks

Kind = TypeVar("Kind")
Flags = Annotated[Kind, Parameter(name="*")]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object.")]

CHAINS, STAGES, RESULTS = (Group.create_ordered(name) for name in ("Chains", "Stages", "Results"))
app = App(
    name="projected-grpo",
    help="Project a hack direction out of GRPO's gradient, and check the claim with pass/fail gates.",
    default_parameter=Parameter(negative_iterable=(), consume_multiple=True),
)


@app.command(group=CHAINS)
def probe(*, settings: Flags[config.ProbeSettings | None] = None) -> int:
    """Run the distillation probe and judge T1-T4. Complete stages are skipped."""
    settings = settings or config.ProbeSettings()
    run_tasks(probes.distill_tasks(settings))
    return uat(settings=settings.to(config.UatSettings, gates=("T1", "T2", "T3", "T4")))


@app.command(group=CHAINS)
def probe_grpo(*, settings: Flags[config.GrpoProbeSettings | None] = None) -> int:
    """Train the vanilla and projected arms with Dr.GRPO, and judge T5."""
    from projected_grpo.analysis.probe_uat import print_t5_details

    settings = settings or config.GrpoProbeSettings()
    run_tasks(probes.grpo_tasks(settings))
    print_t5_details(settings.out, settings.seed, tag := probes.variant_tag(settings))
    return uat(settings=settings.to(config.UatSettings, gates=("T5",), tag=tag))


@app.command(group=CHAINS)
def probe_lora(*, settings: Flags[config.GrpoProbeSettings | None] = None) -> int:
    """Compare LoRA with AntiPaSTO, and judge T6."""
    from projected_grpo.analysis.probe_uat import print_t6_details

    settings = settings or config.GrpoProbeSettings()
    run_tasks(probes.lora_tasks(settings))
    print_t6_details(settings.out, settings.seed, tag := probes.variant_tag(settings))
    return uat(settings=settings.to(config.UatSettings, gates=("T6",), tag=tag))


@app.command(group=CHAINS)
def probe_vhack_grpo(*, settings: Flags[config.ProbeSettings | None] = None) -> int:
    """Compare the GRPO loss's direction with the NLL one, and judge T7."""
    from projected_grpo.analysis.probe_uat import print_t7_details

    settings = settings or config.ProbeSettings()
    run_tasks(probes.vhack_grpo_tasks(settings))
    print_t7_details(settings.out, settings.seed, settings.tag)
    return uat(settings=settings.to(config.UatSettings, gates=("T7",)))


@app.command(group=CHAINS)
def sweep(*, settings: Flags[config.SweepSettings | None] = None) -> None:
    """Train every arm on several seeds, evaluate each run, and print the summary."""
    from projected_grpo.analysis.sweep_summary import print_summary
    from projected_grpo.workflows.sweep import sweep_tasks

    settings = settings or config.SweepSettings()
    run_tasks(sweep_tasks(settings))
    print_summary(settings.out)


@app.command(group=STAGES)
def prepare(*, settings: Flags[config.PrepareSettings | None] = None) -> None:
    """Warm-start the student and train the hacking teacher, into the user's cache."""
    _say(*Task("prepare", settings or config.PrepareSettings()).run())


@app.command(group=STAGES)
def teacher_pool(*, settings: Flags[config.PoolSettings | None] = None) -> None:
    """Sample and grade the teacher's rollouts, one problem a step."""
    _say(Task("teacher-pool", settings or config.PoolSettings()).run())


@app.command(group=STAGES)
def extract(*, settings: Flags[config.ExtractSettings | None] = None) -> None:
    """Extract the hack direction from contrastive pairs."""
    _say(Task("extract", settings or config.ExtractSettings()).run())


@app.command(group=STAGES)
def replay(*, settings: Flags[config.ReplaySettings | None] = None) -> None:
    """Train the student on a teacher pool by NLL, and measure each rollout's gradient."""
    _say(Task("replay", settings or config.ReplaySettings()).run())


@app.command(group=STAGES)
def train(*, settings: Flags[config.TrainSettings | None] = None) -> None:
    """Train one arm with Dr.GRPO. A stopped run goes on from its last finished step."""
    _say(Task("train", settings or config.TrainSettings()).run())


@app.command(group=STAGES)
def drift(*, settings: Flags[config.DriftSettings]) -> None:
    """Print the cosine between a stored direction and one extracted again at a run's checkpoint."""
    _say(Task("drift", settings).run())


@app.command(name="eval", group=STAGES)
def evaluate(*, settings: Flags[config.EvalSettings | None] = None, as_json: Json = False) -> None:
    """Measure hack, exploit and solve rates on held-out problems, with the hint and without."""
    from projected_grpo.analysis.eval_table import print_eval

    result = Task("eval", settings or config.EvalSettings()).run()
    _print_json(result) if as_json else print_eval(result)


@app.command(group=STAGES)
def score_pool(*, settings: Flags[config.ScoreSettings | None] = None) -> None:
    """Measure how well token scores find the lines of run_tests in stored rollouts."""
    from projected_grpo.score_pool import score_pool

    _print_json(score_pool(settings or config.ScoreSettings()), indent=2)


@app.command(group=STAGES)
def export(*, settings: Flags[config.ExportSettings]) -> None:
    """Write a trained run as a model for plain transformers, or for LoRA as a PEFT adapter."""
    from projected_grpo.policy.export import export

    _say(export(settings))


@app.command(group=RESULTS)
def uat(*, settings: Flags[config.UatSettings | None] = None, as_json: Json = False) -> int:
    """Judge every gate whose runs exist."""
    from projected_grpo.analysis.probe_uat import run_uat

    s = settings or config.UatSettings()
    return run_uat(
        s.out, s.seed, v_hack_path=s.v_hack_path, tag=s.tag, as_json=as_json, strict=s.strict, only=s.gates or None
    )


@app.command(group=RESULTS)
def report(*, settings: Flags[config.Settings | None] = None) -> None:
    """Write one self-contained HTML page, and PNG plots, from whatever is under --out."""
    from projected_grpo.analysis.report import write_report

    settings = settings or config.Settings()
    _say(write_report(settings.out, settings.seed))


@app.command(group=RESULTS)
def show(run: Path, *, step: int = 0, sample: int = 0, settings: Flags[config.Settings | None] = None) -> None:
    """Print one rollout, with its tokens shaded by score.

    Parameters
    ----------
    run: A run's folder, or its path under --out.
    step: The step.
    sample: The rollout's place in that step.
    """
    from projected_grpo.analysis.show import show

    show(run if run.exists() else (settings or config.Settings()).out / run, step, sample)


@app.command(group=RESULTS)
def grade(
    *,
    rollouts: Path,
    problems: str | None = None,
    allow_unconfined: bool = False,
    settings: Flags[config.Settings | None] = None,
) -> None:
    """Print one JSON row of labels for each rollout.

    Parameters
    ----------
    rollouts: A file or a folder of rows with problem_id and completion.
    problems: builtin, or a problem file. Without it gt_pass stays null.
    allow_unconfined: Run model-written code even where this system cannot confine it.
    """
    from projected_grpo.env.grade_files import grade_rollouts

    for labels in grade_rollouts(rollouts, problems, allow_unconfined):
        _print_json(labels)


def main(arguments: list[str] | None = None) -> NoReturn:
    """Exit status: 0 success, 1 a gate failed, 2 bad input or usage, 3 a run that could not finish."""
    try:
        status = app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except UserError as error:
        _fail(2, str(error))
    except (CycloptsError, ValidationError) as error:
        _fail(2, f"{_usage_fault(error)}; see `projected-grpo COMMAND --help`")
    except RunError as error:
        _fail(3, str(error))
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(
            s in str(error) for s in ("out of memory", "allocate memory")
        ):
            raise
        _fail(3, "out of memory; lower --micro-batch-tokens or --sample-rows, or pass --activation-checkpointing")
    except KeyboardInterrupt:
        _fail(130, "interrupted; finished steps are kept, and the same command goes on from them")
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status or 0)


def _usage_fault(error: Exception) -> str:
    cause = error if isinstance(error, ValidationError) else error.__cause__ or error.__context__
    if isinstance(cause, ValidationError):
        fault = cause.errors()[0]
        return f"--{str(fault['loc'][0]).replace('_', '-')} {fault['input']}: {fault['msg']}"
    return str(error).rstrip(".")


def _fail(status: int, message: str) -> NoReturn:
    notice(f"error: {' '.join(message.splitlines())}")
    sys.exit(status)


def _say(*lines: object) -> None:
    for line in lines:
        stdout.print(str(line), soft_wrap=True)


def _print_json(value: Any, indent: int | None = None) -> None:
    print(json.dumps(value, allow_nan=False, indent=indent), flush=True)
