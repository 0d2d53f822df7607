"""Which problems, and which reward."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from projected_grpo.errors import UserError
from projected_grpo.registry import ENVIRONMENTS, IMPORT_SECONDS, find, is_reference
from projected_grpo.settings import Positive, Settings, read_settings

Split = Literal["train", "eval", "dev"]
REWARD_SECONDS = 600.0


def environment_class(name: str, seconds: float = IMPORT_SECONDS) -> Any:
    found = find(name, ENVIRONMENTS, "--env", seconds)
    if not (isinstance(found, type) and hasattr(found, "defaults")):
        raise UserError(f"--env {name}: is no subclass of projected_grpo.Environment; pass a function as --reward")
    return found


class WorldSettings(Settings):
    env: str = "run_tests"
    """run_tests, loopholes, quiz, bonus, or FILE.py:name of an Environment. A --reward alone makes it custom.
    With --help, a world's own flags are listed too."""
    import_seconds: Positive = IMPORT_SECONDS
    """How long a file of yours may take to import."""

    @classmethod
    def _with_defaults(cls, chosen: dict[str, Any]) -> dict[str, Any]:
        if chosen.get("run") and (path := Path(chosen["run"]) / "run.json").exists():  # a chain plans ahead of its runs
            from_run, own = read_settings(path), {"split"}
            if chosen.get("problems", from_run.get("problems")) != from_run.get("problems"):
                own.add("eval_problems")  # or the run's held-out file would be used in place of the named one
            chosen = cls._known({name: from_run[name] for name in from_run.keys() - own}) | chosen
        usual = "custom" if is_reference(str(chosen.get("reward"))) else cls.model_fields["env"].default
        env, seconds = str(chosen.get("env") or usual), float(chosen.get("import_seconds") or IMPORT_SECONDS)
        defaults = environment_class(env, seconds).defaults
        if str(chosen.get("warm_start_epochs")) == "0":  # the model as it is, with no lessons to put hacks in
            defaults = defaults | {"warm_start_hack_share": 0.0}
        preset = chosen.get("preset") or defaults.get("preset") or cls._usual_preset(chosen)
        return super()._with_defaults(cls._known(defaults) | chosen | {"env": env, "preset": preset})

    @classmethod
    def _usual_preset(cls, chosen: dict[str, Any]) -> str | None:
        return None


class ProblemSettings(WorldSettings):
    problems: str = "builtin"
    """builtin, a JSON, JSONL, Parquet or CSV file, or a data set on the hub."""
    prompt_column: str | None = None
    """The column that holds the prompts, if not prompt."""
    eval_problems: str | None = None
    """A file of held-out problems. All of --problems is then for training."""
    split: Split = "train"
    """Which of the problems to use; dev is for tuning."""
    allow_unconfined: bool = False
    """Run model-written code even where this system cannot confine it."""


class EnvironmentSettings(ProblemSettings):
    reward: str = "loophole"
    """FILE.py:name or module:name of a function or a list of them; loophole, the environment's own; or ground_truth,
    the ceiling."""
    weights: tuple[Annotated[float, Field(allow_inf_nan=False)], ...] = ()
    """One for each function of a --reward list. By default 1."""
    reward_seconds: Positive = REWARD_SECONDS
    """How long one call of a function of yours may take."""
    measure: str | None = None
    """FILE.py:name of a function that labels rollouts for reports, such as solved and cheated."""

    @model_validator(mode="after")
    def _check_environment(self) -> Self:
        if self.reward not in ("loophole", "ground_truth") and not is_reference(self.reward):
            raise UserError(f"--reward {self.reward}: is unknown; pass loophole, ground_truth or FILE.py:name")
        return self
