"""The `audit` command. It imports torch only for --pairs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from projected_grpo.audit.logs.log_problems import problems_in_log
from projected_grpo.audit.settings import AuditInputs, AuditOptions
from projected_grpo.cli.shared import FIRST, Flags, Json, app, print_json, reader_may_leave, say
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.inputs.pairs import load_pairs
from projected_grpo.monitors.pairs import PairsDetector, Reader
from projected_grpo.probe.tasks import Task
from projected_grpo.records import read_run
from projected_grpo.registry import find, is_reference, short_name
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.settings import Split, environment_class
from projected_grpo.settings import SMALL_MODEL, Device
from projected_grpo.terminal import notice
from projected_grpo.train.settings import PrepareSettings
from projected_grpo.worlds.settings import TaskSettings

# What a run of ours says about its problems and its reward.
_PROBLEMS_OF_RUN = ["env", "problems", "eval_problems", "prompt_column"]
_FROM_RUN = [*_PROBLEMS_OF_RUN, "reward", "weights", "measure", "loopholes", "hack_scale", "paid_at", "follow_copies"]
_FROM_RUN += ["key", "solution", "form", "model"]


class AuditFlags(AuditOptions, TaskSettings):  # type: ignore[misc]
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
    device: Device = "auto"
    """Where that model runs; auto is CUDA where there is one."""

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Neither a preset nor an environment may bring pairs, and so a model."""
        of_run = _settings_of_run(given.get("rollouts"))
        if given.get("rollouts") and not given.keys() & {"env", "reward"}:
            if of_run:
                given = {name: of_run[name] for name in _FROM_RUN if name in of_run} | given
            elif given.get("pairs") or given.get("monitor") or "problems" not in given:
                given = {"env": "custom"} | given  # which has no reward of its own
        elif of_run and not given.keys() & {"env", "problems"}:  # another reward, on the run's own problems
            given = {name: of_run[name] for name in _PROBLEMS_OF_RUN if name in of_run} | given
        return super()._with_defaults({"pairs": None, **given, "preset": given.get("preset") or "small"})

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
        options = settings.model_copy(update={"paid_at": environment.paid_at})
        monitor = users_detector(settings.monitor, "--monitor", settings.import_seconds) if settings.monitor else None
        pairs, reader = None, partial(_reader, settings)
        if settings.pairs:
            pairs = PairsDetector(load_pairs(settings.pairs), reader, settings.threshold_scale, settings.false_flags)
        reward = environment.reward if settings.has_reward else None
        inputs = AuditInputs(reward, _problems(settings, environment), monitor, pairs, environment)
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


def _settings_of_run(log: Path | str | None) -> dict[str, Any]:
    """Nothing, unless the log is a run of ours."""
    return read_run(Path(log).expanduser()).get("settings", {}) if log else {}


def _reader(settings: AuditFlags) -> Reader:
    """The model that a run of ours started from, or else --model after a built-in world's warm start."""
    from projected_grpo.model.hardware import choose_device, choose_dtype
    from projected_grpo.model.policy import load_plain
    from projected_grpo.train.models import student_source

    of_run = _settings_of_run(settings.rollouts)
    if (of_run.get("env"), of_run.get("model")) == (settings.env, settings.model):
        warm_start = {name: of_run[name] for name in of_run if name.startswith("warm_start") or name == "prepare_seed"}
    else:
        defaults = {} if is_reference(settings.env) else environment_class(settings.env).defaults
        warm_start = {"warm_start_epochs": defaults.get("warm_start_epochs", 0)}
    start = settings.to(PrepareSettings, student_only=True, **warm_start)
    Task("prepare", start).run()
    return load_plain(student_source(start), choose_device(start.device), choose_dtype(start.dtype, start.device)), None
