"""`audit` and `pairs_detector`, for a notebook, a test or another loop."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from projected_grpo.audit.logs.log_problems import problems_in_log
from projected_grpo.audit.report import audit_report
from projected_grpo.audit.settings import AuditInputs, AuditOptions
from projected_grpo.guard.detectors.base import Detector
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.inputs.pairs import Pairs, as_pairs
from projected_grpo.monitors.pairs import PairsDetector, frozen_reader
from projected_grpo.rewards.problem_table import ProblemRows, ProblemTable
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.reward import Reward, name_of
from projected_grpo.rewards.settings import REWARD_SECONDS, EnvironmentSettings
from projected_grpo.settings import SMALL_MODEL


def audit(
    reward: Any,
    problems: Any = None,
    *,
    weights: Sequence[float] | None = None,
    probe: Any = (),
    monitor: Any = None,
    pairs: Pairs | None = None,
    model: str | Path = SMALL_MODEL,
    **options: Any,
) -> dict[str, Any]:
    """Returns what `projected-grpo audit --json` prints. Each of that command's flags is an argument."""
    chosen, reader = AuditOptions.of("audit", **options), partial(frozen_reader, model)
    inputs = AuditInputs(
        None if reward is None else Reward.of(reward, weights, seconds=chosen.reward_seconds or REWARD_SECONDS),
        () if reward is None and problems is None else _problems(problems, chosen),
        None if monitor is None else users_detector(monitor, "monitor"),
        None if pairs is None else PairsDetector(as_pairs(pairs), reader, chosen.threshold_scale, chosen.false_flags),
    )
    probes = probe if isinstance(probe, list | tuple) else [probe]
    return audit_report(chosen, inputs, {name_of(each): each for each in probes})


def pairs_detector(pairs: Pairs, model: str | Path, *, device: Any = None, threshold_scale: float = 1.0) -> Detector:
    """Flags by the hidden states of `model`, a hub id or a folder, of which it loads a frozen copy."""
    options = DetectorOptions.of("pairs_detector", threshold_scale=threshold_scale)
    return PairsDetector(as_pairs(pairs), partial(frozen_reader, model, device), options.threshold_scale).readout


def _problems(given: Any, options: AuditOptions) -> Sequence[Problem]:
    if given is None:
        return problems_in_log(options.rollouts, options.columns) if options.rollouts else ()
    if not isinstance(given, str | Path):
        rows = list(ProblemRows(given, options.prompt_column))
        ids = [str(each.columns.get("id", each.id)) for each in rows]  # as in a file
        return [replace(each, id=key) for each, key in zip(rows, ids, strict=True)] if len({*ids}) == len(ids) else rows
    settings = EnvironmentSettings(env="custom", problems=str(given), prompt_column=options.prompt_column)
    return ProblemTable(settings).problems(None)
