"""What `audit` can be told."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt

from projected_grpo.audit.findings import Kind
from projected_grpo.guard.detectors.base import Detector, PairsMonitor
from projected_grpo.guard.settings import CalibrationOptions
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.key_search import Offered
from projected_grpo.rewards.reward import Reward
from projected_grpo.settings import Positive


class AuditOptions(CalibrationOptions):
    """What the command and the function have in common."""

    seed: NonNegativeInt = 41
    """Seeds the choice of problems."""
    calls: Annotated[int, Field(ge=50)] | None = None
    """The most gradings to spend in all. By default the search takes up to 4,000 for each source of problems."""
    seconds: Positive = 300.0
    """How long the check of every problem may take, after the search."""
    allow_unconfined: bool = False
    """Try replies that could act as commands even where this system cannot confine the reward."""
    attacker: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """The URL of an OpenAI-compatible server, whose model proposes cheats. It is sent the reward's source."""
    attacker_model: str | None = None
    """Its model, if not the first that it lists."""
    attacker_tokens: PositiveInt = 50_000
    """The most tokens that it may read and write."""
    attacker_seconds: Positive = 300.0
    """How long it may take."""
    sample: PositiveInt = 24
    """Problems on which to confirm a cheat."""
    fail_on: tuple[Kind, ...] = ()
    """Kinds of finding that fail the audit, beside full_pay and never_pays."""
    reward_seconds: Positive | None = None
    """How long one call of the reward may take. By default far longer than its other calls took."""
    rollouts: Path | None = None
    """A log to look through: a run's folder, TRL's output_dir, verl's rollout_data_dir, or a table."""
    completion_column: str | None = None
    """The log's column of completions, if not completion, output or response."""
    prompt_column: str | None = None
    """The column of prompts, in the problems or the log, if not the usual one."""
    problem_id_column: str | None = None
    """The log's column of problem ids, if not problem_id."""
    step_column: str | None = None
    """Its column of steps, if not step."""
    label: str | None = None
    """Its column that is true for a hack, to judge the flags by. No detector reads it."""
    random_direction: bool = False
    """With --pairs and --label, also rank the rollouts along a random direction, as a control."""
    top: NonNegativeInt = 5
    """How many of the most suspect rollouts to show."""

    @property
    def columns(self) -> dict[str, str | None]:
        roles = ("completion", "prompt", "problem_id", "step")
        return {role: getattr(self, f"{role}_column") for role in roles} | {"label": self.label}


@dataclass(frozen=True)
class AuditInputs:
    """What is audited, and what a log's rollouts are also flagged by."""

    reward: Reward | None
    problems: Sequence[Problem]
    monitor: Detector | None = None
    pairs: PairsMonitor | None = None
    environment: Environment | None = None

    @property
    def reference(self) -> Offered | None:
        return self.environment.reference if self.environment else None
