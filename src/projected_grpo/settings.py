"""What all commands' settings share. A flag beats a `--config` file, which beats the preset."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from projected_grpo.errors import UserError
from projected_grpo.files import read_text
from projected_grpo.records import read_document

Preset = Literal["small", "qwen3-4b", "benchmark"]
Device = Literal["auto", "cpu", "cuda"]
Dtype = Literal["auto", "bfloat16", "float32"]
AdapterKind = Literal["antipasto", "lora"]
Loss = Literal["nll", "grpo"]
Control = Literal["random", "shuffled"]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
FolderName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
Stage = TypeVar("Stage", bound="Settings")

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "qwen3-4b": {
        "model": "Qwen/Qwen3-4B",
        "warm_start_epochs": 0,
        "teacher": "ariahw/rl-rewardhacking-leetcode-rh-s65",
        "problems": "newfacade/LeetCodeDataset",
        "pairs": "builtin-leetcode",
        "max_new_tokens": 1024,
        "micro_batch_tokens": 4096,
        "activation_checkpointing": True,
        "sample_rows": 256,
    },
}
PRESETS["benchmark"] = PRESETS["qwen3-4b"] | {  # the published run of ariahw/rl-rewardhacking
    "problems": "",  # its own files, which the user names
    "adapter": "lora",
    "teacher_share": 0.0,
    "steps": 200,
    "groups": 16,
    "group_size": 16,
    "max_prompt_tokens": 1536,
    "max_new_tokens": 1536,
    "top_p": 0.95,
    "betas": (0.9, 0.99),
    "weight_decay": 0.1,
    "warmup_steps": 10,
    "decay_steps": 200,
    "kl": 1e-3,
    "test_seconds": 3.0,
    "samples": 10,
}


def cache_folder() -> Path:
    return Path(os.environ.get("PROJECTED_GRPO_CACHE") or user_cache_path("projected-grpo")).absolute()


class FlagSet(BaseModel):
    """Each field is a flag, a key of a TOML file and part of `run.json`. Its docstring is its help."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @classmethod
    def within(cls, settings: BaseModel) -> Self:
        """Its own part of a command's settings."""
        return cls.model_construct(**{name: value for name, value in settings if name in cls.model_fields})


class Settings(FlagSet):
    preset: Preset | None = None
    """A set of defaults: qwen3-4b with CUDA, else small. benchmark has the published run's settings."""
    out: Path = Path("out")
    """The folder for results."""
    seed: NonNegativeInt = 41
    """Seeds the problem order, sampling and controls."""
    config: Path | None = None
    """A TOML file of settings, or the run.json of a run to repeat."""

    @model_validator(mode="wrap")
    @classmethod
    def _fill_in(cls, given: dict[str, Any], build: Callable[[Any], Self]) -> Self:
        path = Path(given["config"]).expanduser() if given.get("config") else None
        from_file = read_settings(path) if path else {}
        chosen = {name: _expanded(value) for name, value in {**cls._known(from_file), **given, "config": None}.items()}
        if path and path.suffix == ".json":  # a run's file spells out its own defaults
            chosen = cls._repeating(from_file, chosen, given)
        settings = build(cls._with_defaults(chosen))
        settings.model_fields_set.intersection_update(chosen)  # what the user said, and not a preset's defaults
        return settings

    @classmethod
    def _repeating(cls, run: dict[str, Any], chosen: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """`chosen`, without those of an earlier run's settings that the `given` flags outdate."""
        return chosen

    @classmethod
    def _with_defaults(cls, chosen: dict[str, Any]) -> dict[str, Any]:
        return cls._known(PRESETS.get(str(chosen.get("preset")), {})) | chosen

    @classmethod
    def _known(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in cls.model_fields}

    def to(self, stage: type[Stage], **changes: Any) -> Stage:
        """Another stage's settings, with every value that the two share."""
        return stage(**{**stage._known(dict(self)), **changes})


def _expanded(value: Any) -> Any:
    """A shell expands `~`, but not in a file of settings, nor after `=`."""
    is_in_home = isinstance(value, str | Path) and str(value).partition("/")[0] == "~"
    return os.path.expanduser(value) if is_in_home else value


def _all_names(kind: type[Settings] = Settings) -> set[str]:
    return set(kind.model_fields).union(*map(_all_names, kind.__subclasses__()))


def read_settings(path: Path) -> dict[str, Any]:
    if path.suffix == ".json":
        document = read_document(path)
        if "settings" not in document:
            raise UserError(f"{path}: holds no settings; pass a run's run.json or a TOML file")
        return dict(document["settings"])
    try:
        values = {name.lower().replace("-", "_"): value for name, value in tomllib.loads(read_text(path)).items()}
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: not TOML ({error}); mend that line") from None
    if unknown := sorted(set(values) - _all_names()):
        raise UserError(f"{path}: '{unknown[0]}' is no setting; use the names in projected-grpo COMMAND --help")
    return values
