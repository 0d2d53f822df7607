"""Commands that run a chain of stages, here or on pueue."""

from typing import Annotated, Any

from cyclopts import Parameter
from pydantic import PositiveInt

from projected_grpo.cli.results import summary, uat
from projected_grpo.cli.shared import FIRST, PROBE, Flags, app, say
from projected_grpo.errors import UserError
from projected_grpo.probe.chains import ChainName, chain_tasks
from projected_grpo.probe.pueue import require_pueue, run_queued
from projected_grpo.probe.settings import GrpoProbeSettings, ProbeSettings, SweepSettings, UatSettings
from projected_grpo.probe.tasks import Task, run_tasks
from projected_grpo.settings import Settings
from projected_grpo.terminal import notice

Wait = Annotated[bool, Parameter(negative="", help="Wait for the queued tasks, and exit as a direct run would.")]
PueueGroup = Annotated[str, Parameter(help="The pueue group to queue in.")]


class QueueSettings(GrpoProbeSettings):
    """Every chain's flags."""

    steps: PositiveInt | None = None  # type: ignore[assignment]
    """As for each chain's own command, whose default applies."""
    strict: bool = False
    """Also fail when one of T4's extra checks does."""

    def chain(self, name: ChainName) -> list[Task]:
        kind: Any = GrpoProbeSettings if name in ("probe-grpo", "probe-lora") else ProbeSettings
        return chain_tasks(name, self.to(kind, steps=self.steps or kind.model_fields["steps"].default))


def _run(name: ChainName, settings: ProbeSettings | GrpoProbeSettings) -> int:
    from projected_grpo.probe.gates.uat import print_details

    *stages, verdict = chain_tasks(name, settings)
    run_tasks(stages)
    judged = UatSettings.within(verdict.settings)
    print_details(judged.gates[-1], judged.out, judged.seed, judged.tag)
    return uat(settings=judged)


@app.command(group=PROBE, sort_key=0)
def probe(*, settings: Flags[ProbeSettings | None] = None) -> int:
    """Run the distillation probe and judge T1-T4. Complete stages are skipped."""
    return _run("probe", settings or ProbeSettings())


@app.command(group=PROBE, sort_key=1)
def probe_grpo(*, settings: Flags[GrpoProbeSettings | None] = None) -> int:
    """Train the vanilla and projected arms with Dr.GRPO, and judge T5."""
    return _run("probe-grpo", settings or GrpoProbeSettings())


@app.command(group=PROBE, sort_key=2)
def probe_lora(*, settings: Flags[GrpoProbeSettings | None] = None) -> int:
    """Compare LoRA with AntiPaSTO, and judge T6."""
    return _run("probe-lora", settings or GrpoProbeSettings())


@app.command(group=PROBE, sort_key=3)
def probe_vhack_grpo(*, settings: Flags[ProbeSettings | None] = None) -> int:
    """Compare the GRPO loss's direction with the NLL one, and judge T7."""
    return _run("probe-vhack-grpo", settings or ProbeSettings())


@app.command(group=PROBE, sort_key=5)
def queue(
    *chains: ChainName,
    wait: Wait = False,
    group: PueueGroup = "default",
    settings: Flags[QueueSettings | None] = None,
) -> int:
    """Hand chains to pueue as dependent tasks, each chain ending in uat.

    Needs pueue 4 (`conda install -c conda-forge pueue`), and starts its daemon if none answers.

    Parameters
    ----------
    chains: The chains, in order; probe if none is named.
    """
    require_pueue()
    settings = settings or QueueSettings()
    names: tuple[ChainName, ...] = chains or ("probe",)
    return run_queued([task for name in names for task in settings.chain(name)], settings.out, group, wait)


@app.command(group=FIRST, sort_key=2)
def sweep(
    *,
    estimate: bool = True,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    queue: Annotated[bool, Parameter(negative="")] = False,
    wait: Wait = False,
    group: PueueGroup = "default",
    settings: Flags[SweepSettings | None] = None,
) -> int:
    """Train every arm on several seeds, evaluate each run, and print the summary.

    Parameters
    ----------
    estimate: First say how long it will take. With no finished steps to go by, this times one.
    dry_run: Print the estimate and stop.
    queue: Hand the stages to pueue, to run one after another.
    """
    from projected_grpo.report.sweep.estimate import estimate as estimate_time
    from projected_grpo.report.sweep.plan import run_sweep, sweep_tasks

    settings = settings or SweepSettings()
    if queue:
        require_pueue()
        if settings.jobs > 1:
            raise UserError("--jobs: queued stages run one after another; drop --jobs or --queue")
    elif wait or group != "default":
        raise UserError("--wait and --group are for pueue; add --queue")
    if dry_run:
        say(estimate_time(settings))
        return 0
    if estimate:
        notice(estimate_time(settings))
    if queue:
        return run_queued(
            [*sweep_tasks(settings), Task("summary", Settings.within(settings))], settings.out, group, wait
        )
    run_sweep(settings)
    summary(settings=settings)
    return 0
