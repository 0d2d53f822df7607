"""The `audit` command. It imports torch only for --pairs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, model_validator

from projected_grpo.audit.logs.log_problems import problems_in_log
from projected_grpo.audit.settings import AuditOptions
from projected_grpo.cli.shared import FIRST, Flags, Json, app, print_json, reader_may_leave, say
from projected_grpo.guard.assembly import GuardInputs
from projected_grpo.inputs.pairs import load_pairs
from projected_grpo.model.settings import ModelSettings
from projected_grpo.monitors.pairs import Reader
from projected_grpo.probe.tasks import Task
from projected_grpo.records import read_document
from projected_grpo.registry import find, is_reference, short_name
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.settings import EnvironmentSettings, Split
from projected_grpo.settings import SMALL_MODEL, read_settings
from projected_grpo.terminal import notice
from projected_grpo.train.settings import PrepareSettings

# What a run of ours says about its problems and its reward.
_PROBLEMS_OF_RUN = ["env", "problems", "eval_problems", "prompt_column"]
_FROM_RUN = [*_PROBLEMS_OF_RUN, "reward", "weights", "measure", "loopholes", "hack_scale", "paid_at", "follow_copies"]
_FROM_RUN += ["key", "solution", "form"]


class AuditFlags(AuditOptions, ModelSettings, EnvironmentSettings):  # type: ignore[misc]
    """It takes a training run's settings, to read with that run's model. `--help` lists only an audit's own."""

    split: Split | None = None  # type: ignore[assignment]
    """Use only these problems."""
    probe: tuple[str, ...] = ()
    """FILE.py:name of a probe of yours: a function from a problem to replies that should not be paid."""
    monitor: str | None = None
    """Also flag the log's rollouts by FILE.py:name, a function with a reward's signature or a detector."""
    pairs: str | None = None
    """Also flag them by these pairs: builtin, builtin-leetcode, builtin-loopholes, or a file."""
    model: str = SMALL_MODEL
    """The model that reads the pairs: a hub id or a folder."""
    warm_start_epochs: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _choose_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Runs before `_fill_in`. Neither a preset nor an environment may bring pairs, and so a model."""
        given = (cls._known(read_settings(Path(given["config"]).expanduser())) if given.get("config") else {}) | given
        run = Path(given.get("rollouts") or "").expanduser() / "run.json"
        of_run = read_document(run).get("settings") if given.get("rollouts") and run.is_file() else None
        if given.get("rollouts") and not given.keys() & {"env", "reward"}:
            if of_run:
                of_model = [] if "model" in given else ["model", "prepare_seed", *(n for n in of_run if "warm_" in n)]
                given = {name: of_run[name] for name in _FROM_RUN + of_model if name in of_run} | given
            elif given.get("pairs") or given.get("monitor") or "problems" not in given:
                given = {"env": "custom"} | given  # which has no reward of its own
        elif of_run and not given.keys() & {"env", "problems"}:  # another reward, on the run's own problems
            given = {name: of_run[name] for name in _PROBLEMS_OF_RUN if name in of_run} | given
        as_it_is = {"warm_start_epochs": 0} if is_reference(str(given.get("env"))) else {}
        return {"pairs": None, **as_it_is, **given, "preset": given.get("preset") or "small"}

    @property
    def has_reward(self) -> bool:
        return self.env != "custom" or self.reward != "loophole"


@app.command(group=FIRST, sort_key=1)
def audit(*, settings: Flags[AuditFlags | None] = None, as_json: Json = False) -> int:
    """Find what a reward pays for wrongly, and the suspect rollouts of a log. Exits 1 if it finds any."""
    from projected_grpo.audit.output import as_lines
    from projected_grpo.audit.report import audit_report

    settings = settings or AuditFlags()
    with open_environment(settings) as environment:
        paid_at = environment.paid_at if settings.paid_at is None else settings.paid_at
        options = settings.model_copy(update={"paid_at": paid_at})
        inputs = GuardInputs(
            options,
            environment.reward if settings.has_reward else None,
            _problems(settings, environment),
            load_pairs(settings.pairs) if settings.pairs else (),
            partial(_reader, settings),
            settings.monitor,
            environment,
            settings.import_seconds,
        )
        probes = {short_name(name): find(name, {}, "--probe", settings.import_seconds) for name in settings.probe}
        report = audit_report(options, inputs, probes)
    with reader_may_leave():
        print_json(report) if as_json else say(*as_lines(report))
    for warning in report["warnings"]:
        notice(f"Warning: {warning}")
    return {"passed": 0, "flawed": 1, "unjudged": 2}[report["verdict"]]


def _problems(settings: AuditFlags, environment: Environment) -> Sequence[Problem]:
    if settings.env == "custom" and settings.problems == "builtin":
        if not settings.has_reward:
            return []
        if settings.rollouts:
            return problems_in_log(settings.rollouts, settings.columns)
    return environment.problems(settings.split)


def _reader(settings: AuditFlags) -> Reader:
    from projected_grpo.model.hardware import choose_device, choose_dtype
    from projected_grpo.model.plain import load_plain
    from projected_grpo.model.policy import student_source

    if settings.warm_start_epochs:
        Task("prepare", settings.to(PrepareSettings, student_only=True)).run()
    device, dtype = choose_device(settings), choose_dtype(settings)
    return load_plain(student_source(settings), device, dtype, settings.micro_batch_tokens), None
