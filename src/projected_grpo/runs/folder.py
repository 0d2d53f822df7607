"""Taking a run's folder for writing, so that finished files never mix with those of other settings."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import PartialState

from projected_grpo.config import ModelSettings, UpdateSettings
from projected_grpo.errors import UserError
from projected_grpo.policy.hardware import choose_device, choose_dtype
from projected_grpo.policy.models import fingerprint
from projected_grpo.policy.policy import Policy, Student
from projected_grpo.runs.records import exclusive, read_run, refuse_other_settings, step_files, write_run

# These say where and how a run is computed, not what. Lowering a memory flag must not cost a run its finished steps.
FREE_TO_CHANGE = {"steps", "name", "tracker", "device", "allow_unconfined", "run"}
FREE_TO_CHANGE |= {"micro_batch_tokens", "activation_checkpointing", "sample_rows"}
COMPARED_BY_CONTENT = {"pool", "v_hack_path", "problems", "pairs", "only_in_pool"}


def resolved(settings: ModelSettings) -> dict[str, Any]:
    values = settings.model_dump(mode="json", exclude={"out", "config"})
    values["dtype"] = str(choose_dtype(settings)).removeprefix("torch.")
    return values | ({"lr": settings.learning_rate} if isinstance(settings, UpdateSettings) else {})


def refuse_changes(
    path: Path, stored: dict[str, Any], settings: ModelSettings, inputs: dict[str, str], remedy: str
) -> None:
    fixed = {k: v for k, v in resolved(settings).items() if k not in FREE_TO_CHANGE | COMPARED_BY_CONTENT}
    refuse_other_settings(path, stored.get("settings", {}), fixed, remedy)
    for name, content in inputs.items():
        if stored.get("inputs", {}).get(name) != content:
            raise UserError(f"{path}: was made from other contents of its {name}; {remedy}")


@dataclass(frozen=True)
class RunFolder:
    path: Path
    stage: str
    settings: ModelSettings
    inputs: dict[str, str]  # digests of what the run reads

    @property
    def remedy(self) -> str:
        return f"pass another {'--tag or ' * isinstance(self.settings, UpdateSettings)}--out, or delete it"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        choose_device(self.settings)  # joins the other ranks
        with exclusive(self.path) if PartialState().is_main_process else nullcontext():
            if step_files(self.path):
                stored = read_run(self.path)
                if stored.get("stage") != self.stage:
                    raise UserError(f"{self.path}: holds step files that `{self.stage}` did not write; {self.remedy}")
                refuse_changes(self.path, stored, self.settings, self.inputs, self.remedy)
            yield

    def describe(self, policy: Policy) -> None:
        """Writes `run.json`."""
        adapter = policy.adapter if isinstance(policy, Student) else None
        weights = adapter.fingerprint if adapter else fingerprint(policy.model.parameters())
        if step_files(self.path) and read_run(self.path)["model"]["fingerprint"] != weights:
            raise UserError(
                f"{self.path}: was made by other weights than {policy.model.name_or_path} now has; {self.remedy}"
            )
        if PartialState().is_main_process:
            write_run(
                self.path,
                stage=self.stage,
                settings=resolved(self.settings),
                inputs=self.inputs,
                model={"name": policy.model.name_or_path, "fingerprint": weights},
                tokenizer=policy.chat.identity(),
                modules=list(adapter.trainable) if adapter else [],
            )
