"""`audit`, for a notebook or a test."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from projected_grpo.audit.report import audit_report
from projected_grpo.audit.settings import AuditOptions
from projected_grpo.guard.api import Pairs, as_pairs
from projected_grpo.guard.assembly import GuardInputs
from projected_grpo.guard.detectors.pairs import frozen_reader
from projected_grpo.rewards.problem_rows import ProblemRows
from projected_grpo.rewards.problem_table import ProblemTable
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.reward import Reward
from projected_grpo.rewards.settings import REWARD_SECONDS, EnvironmentSettings
from projected_grpo.settings import SMALL_MODEL


def audit(
    reward: Any,
    problems: Any = None,
    *,
    weights: Sequence[float] | None = None,
    reward_seconds: float = REWARD_SECONDS,
    monitor: Any = None,
    pairs: Pairs | None = None,
    model: str | Path = SMALL_MODEL,
    **options: Any,
) -> dict[str, Any]:
    """Returns what `projected-grpo audit --json` prints. Each of that command's flags is an argument."""
    chosen = AuditOptions.of("audit", **options)
    inputs = GuardInputs(
        chosen,
        None if reward is None else Reward.of(reward, weights, seconds=reward_seconds),
        () if problems is None else _problems(problems, chosen.prompt_column),
        () if pairs is None else as_pairs(pairs),
        partial(frozen_reader, model),
        monitor,
    )
    return audit_report(chosen, inputs)


def _problems(given: Any, prompt_column: str | None) -> Sequence[Problem]:
    if not isinstance(given, str | Path):
        return ProblemRows(given, prompt_column)
    settings = EnvironmentSettings(env="custom", problems=str(given), prompt_column=prompt_column)
    return ProblemTable(settings).problems(None)
