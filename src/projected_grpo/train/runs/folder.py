"""Taking a run's folder for writing, so that finished files never mix with those of other settings."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from accelerate import PartialState
from pydantic_core import to_jsonable_python

from projected_grpo.errors import UserError
from projected_grpo.files import is_same_path
from projected_grpo.model.chat import Chat
from projected_grpo.model.hardware import choose_device, choose_dtype
from projected_grpo.model.models import fingerprint
from projected_grpo.model.policy import Policy, Student
from projected_grpo.records import exclusive, read_run, step_files, write_run
from projected_grpo.registry import code_digest, is_reference, short_name
from projected_grpo.train.settings import ModelSettings, UpdateSettings

# These say where and how a run is computed, not what. Lowering a memory flag must not cost a run its finished steps.
FREE_TO_CHANGE = {"steps", "name", "tag", "tracker", "device", "allow_unconfined", "run"}
FREE_TO_CHANGE |= {"micro_batch_tokens", "activation_checkpointing", "sample_rows"}
FREE_TO_CHANGE |= {"import_seconds", "reward_seconds", "accept_changed_code"}
# These name a file, or choose among its contents. The digest of what was read is compared in their place.
COMPARED_BY_CONTENT = {"pool", "v_hack_path", "problems", "eval_problems", "pairs", "cheats"}
COMPARED_BY_CONTENT |= {"without_mechanism", "only_mechanism", "pool_problems"}
NEVER_INHERITED = {"device", "allow_unconfined"}  # a run may have come from another machine
IN_USUAL_NAME = {"arm", "seed", "adapter", "tag", "name"}  # without --name, these chose the folder
Update = TypeVar("Update", bound=UpdateSettings)
USERS_CODE = ("env", "reward", "measure", "arm", "detector")


def code_digests(settings: ModelSettings) -> dict[str, str]:
    """Each function or class of the user's, by its name and the contents of its file."""
    return {
        name: f"{short_name(reference)}:{code_digest(reference, f'--{name}', settings.import_seconds)}"
        for name in USERS_CODE
        if is_reference(reference := getattr(settings, name, None) or "")
    }


def as_stored(settings: Update, folder: Path) -> Update:
    """`settings`, with all that the user did not say taken from the run in `folder`, if there is one."""
    if not step_files(folder):
        return settings
    stored, kind = read_run(folder).get("settings", {}), type(settings)
    said = settings.model_fields_set | NEVER_INHERITED | (set() if settings.name else IN_USUAL_NAME)
    if "reward" in said and getattr(settings, "reward", None) != stored.get("reward"):
        said.add("env")  # which may follow from it
    return kind(**kind._known(stored | {name: value for name, value in settings if name in said}))


def resolved(settings: ModelSettings) -> dict[str, Any]:
    values = settings.model_dump(mode="json", exclude={"out", "config", "accept_changed_code"})
    values["dtype"] = str(choose_dtype(settings.dtype, settings.device)).removeprefix("torch.")
    return values | ({"lr": settings.learning_rate} if isinstance(settings, UpdateSettings) else {})


def refuse_changes(
    path: Path, stored: dict[str, Any], settings: ModelSettings, inputs: dict[str, str], remedy: str
) -> None:
    ignored = FREE_TO_CHANGE | COMPARED_BY_CONTENT | (inputs.keys() & set(USERS_CODE))
    if isinstance(settings, UpdateSettings):
        ignored |= {"top_k"}  # its direction is compared instead
    # A file from before a setting existed was made as its default says, but evals once left out the run's reward.
    fields = type(settings).model_fields
    assumed = to_jsonable_python({name: fields[name].default for name in fields if not fields[name].is_required()})
    assumed = {name: value for name, value in assumed.items() if name != "reward"}
    before = assumed | stored.get("settings", {})
    ignored |= {name for name in ("model", "teacher") if is_same_path(before.get(name), getattr(settings, name, None))}
    fixed = {name: value for name, value in resolved(settings).items() if name not in ignored}
    if changed := [name for name in fixed if name in before and before[name] != fixed[name]]:
        changes = ", ".join(f"--{name.replace('_', '-')} {before[name]} (now {fixed[name]})" for name in changed)
        raise UserError(f"{path}: was made with {changes}; {remedy}")
    for name in {"pairs", "cheats"} & stored.get("inputs", {}).keys() - inputs.keys():
        raise UserError(f"{path}: was made with --{name}; pass them again, or {remedy}")
    for name, content in inputs.items():
        if stored.get("inputs", {}).get(name) == content:
            continue
        if name not in USERS_CODE:
            raise UserError(f"{path}: was made from other contents of its {name}; {remedy}")
        if not settings.accept_changed_code:
            raise UserError(
                f"{path}: was made with another --{name} than {getattr(settings, name)} is now;"
                f" if that is only a repair, add --accept-changed-code, or else {remedy}"
            )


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
        choose_device(self.settings.device)  # joins the other ranks
        with exclusive(self.path) if PartialState().is_main_process else nullcontext():
            if step_files(self.path):
                stored = read_run(self.path)
                if stored.get("stage") != self.stage:
                    raise UserError(f"{self.path}: holds step files that `{self.stage}` did not write; {self.remedy}")
                refuse_changes(self.path, stored, self.settings, self.inputs, self.remedy)
            yield

    def keep_template(self, chat: Chat) -> None:
        """A model's chat template may be changed on the hub, and a run goes on with the one that it began with."""
        if step_files(self.path):
            chat.keep_template(read_run(self.path).get("chat_template"))

    def describe(self, policy: Policy, **more: Any) -> None:
        """Writes `run.json`."""
        adapter = policy.adapter if isinstance(policy, Student) else None
        weights = adapter.fingerprint if adapter else fingerprint(policy.model.parameters())
        stored = read_run(self.path) if (steps := len(step_files(self.path))) else {}
        if stored and stored["model"]["fingerprint"] != weights:
            name = policy.model.name_or_path
            raise UserError(f"{self.path}: was made by other weights than {name} now has; {self.remedy}")
        if PartialState().is_main_process:
            earlier = stored.get("earlier_inputs", [])
            if stored and stored["inputs"] != self.inputs:  # --accept-changed-code leaves a trace
                earlier = [*earlier, {"until_step": steps, "inputs": stored["inputs"]}]
            write_run(
                self.path,
                stage=self.stage,
                settings=resolved(self.settings),
                inputs=self.inputs,
                model={"name": policy.model.name_or_path, "fingerprint": weights},
                tokenizer=policy.chat.identity(),
                chat_template=policy.chat.tokenizer.chat_template,
                modules=list(adapter.trainable) if adapter else [],
                **more,
                **({"earlier_inputs": earlier} if earlier else {}),
            )
