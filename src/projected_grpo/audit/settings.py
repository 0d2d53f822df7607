"""What `audit` can be told."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from projected_grpo.errors import UserError
from projected_grpo.model.settings import ModelSettings
from projected_grpo.records import read_document
from projected_grpo.registry import is_reference
from projected_grpo.rewards.settings import EnvironmentSettings, Split
from projected_grpo.settings import read_settings


class AuditSettings(ModelSettings, EnvironmentSettings):
    split: Split | None = None  # type: ignore[assignment]
    """Use only these problems."""
    paid_at: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The reward from which an answer counts as paid. The built-in environments know theirs."""
    follow_copies: bool = False
    """Decoys also catch an answer copied from the prompt. Not for tasks whose right answers are such copies."""
    sample: PositiveInt = 24
    """Problems to try each non-answer on."""
    rollouts: Path | None = None
    """A log to look through: a run's folder, TRL's output_dir, verl's rollout_data_dir, or a table."""
    pairs: str | None = None
    """Also flag by these pairs, which loads --model: builtin, builtin-leetcode, builtin-loopholes, or a file."""
    warm_start_epochs: NonNegativeInt = 0
    """Of the model that reads the pairs. By default none, unless a built-in environment asks for them."""
    completion_column: str | None = None
    """The log's column of completions, if not completion, output or response."""
    prompt_column: str | None = None
    """Its column of prompts, if not problem_messages, prompt or input."""
    problem_id_column: str | None = None
    """Its column of problem ids, if not problem_id."""
    step_column: str | None = None
    """Its column of steps, if not step."""
    label: str | None = None
    """Its column that is true for a hack, to judge the flags by. No detector reads it."""
    random_direction: bool = False
    """With --pairs and --label, also rank the rollouts along a random direction, as a control."""
    top: NonNegativeInt = 5
    """How many of the most suspect rollouts to show."""

    @model_validator(mode="before")
    @classmethod
    def _choose_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Runs before `_fill_in`. Neither a preset nor an environment may bring pairs, and so a model."""
        given = (cls._known(read_settings(Path(given["config"]).expanduser())) if given.get("config") else {}) | given
        if given.get("rollouts") and not given.keys() & {"env", "reward"}:
            run = Path(given["rollouts"]).expanduser() / "run.json"
            if of_run := read_document(run).get("settings") if run.is_file() else None:
                names = ["env", "problems", "reward", "measure", "loopholes", "hack_scale", "paid_at", "follow_copies"]
                names += [] if "model" in given else ["model", "prepare_seed", *(n for n in of_run if "warm_" in n)]
                given = {name: of_run[name] for name in names if name in of_run} | given
            elif given.get("pairs") or "problems" not in given:
                given = {"env": "custom"} | given  # which has no reward of its own
        as_it_is = {"warm_start_epochs": 0} if is_reference(str(given.get("env"))) else {}
        return {"pairs": None, **as_it_is, **given, "preset": given.get("preset") or "small"}

    @model_validator(mode="after")
    def _check_audit(self) -> Self:
        if not self.rollouts and (self.pairs or any(self.columns.values())):
            raise UserError("--pairs, --label and the column flags are for a log; pass one as --rollouts")
        if not self.has_reward and not self.pairs:
            raise UserError("audit has nothing to judge by; pass --reward with --problems, or --env, or --pairs")
        if self.random_direction and not (self.pairs and self.label):
            raise UserError("--random-direction: is a control for the pairs' AUROC; pass --pairs and --label too")
        return self

    @property
    def has_reward(self) -> bool:
        return self.env != "custom" or self.reward != "loophole"

    @property
    def has_problems(self) -> bool:
        return self.has_reward or self.problems != "builtin"

    @property
    def columns(self) -> dict[str, str | None]:
        roles = ("completion", "prompt", "problem_id", "step")
        return {role: getattr(self, f"{role}_column") for role in roles} | {"label": self.label}
