"""Which student and teacher the flags name, and where `prepare` keeps them in the user's cache."""

import hashlib
import json
import os
from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.model.antipasto import AntiPaSTO
from projected_grpo.model.chat import Chat
from projected_grpo.model.hardware import choose_device, choose_dtype, reuse_freed_memory
from projected_grpo.model.lora_adapter import LoRA, add_lora
from projected_grpo.model.merging import adapter_base, is_peft_adapter, load_merged
from projected_grpo.model.models import load_model, place
from projected_grpo.model.policy import Policy, Student
from projected_grpo.records import read_run
from projected_grpo.rewards.settings import environment_class
from projected_grpo.settings import AdapterKind, cache_folder
from projected_grpo.train.runs.checkpoint import load_checkpoint, trained_settings
from projected_grpo.train.settings import DirectionSettings, ModelSettings, TeacherModelSettings

_STUDENT_FIELDS = ("warm_start_epochs", "warm_start_hack_share", "warm_start_test_share", "prepare_seed")


def student_folder(settings: ModelSettings) -> Path:
    return _cached("student", settings, _STUDENT_FIELDS)


def teacher_folder(settings: TeacherModelSettings) -> Path:
    return _cached("teacher", settings, (*_STUDENT_FIELDS, "teacher_epochs"))


def student_source(settings: ModelSettings) -> str:
    return _prepared(student_folder(settings), "student") if settings.warm_start_epochs else settings.model


def student_on(source: str, kind: AdapterKind, lora_rank: int, settings: ModelSettings) -> Student:
    device, dtype = choose_device(settings.device), choose_dtype(settings.dtype, settings.device)
    chat = Chat.load(source, model := load_model(source))
    is_lora = kind == "lora"
    adapter = LoRA(add_lora(model, lora_rank, settings.prepare_seed)) if is_lora else AntiPaSTO(model, device, dtype)
    place(model, device, dtype)
    reuse_freed_memory(device)
    adapter.start = adapter.snapshot()  # now on the device
    return Student(adapter, chat, settings.micro_batch_tokens, settings.activation_checkpointing)


def load_student(settings: DirectionSettings) -> Student:
    return student_on(student_source(settings), settings.adapter, settings.lora_rank, settings)


def load_trained(folder: Path, settings: ModelSettings) -> Student:
    """The student as the run in `folder` left it."""
    stored = trained_settings(folder)
    student = student_on(student_source(settings), stored["adapter"], stored["lora_rank"], settings)
    load_checkpoint(folder, student.adapter)
    run = read_run(folder)
    student.chat.keep_template(run.get("chat_template"))
    student.chat.is_raw = bool(run.get("raw_prompts"))
    return student


def load_teacher(settings: TeacherModelSettings) -> Policy:
    """A whole model, or a PEFT adapter merged into its base."""
    source = settings.teacher or _prepared(teacher_folder(settings), "teacher")
    device, dtype = choose_device(settings.device), choose_dtype(settings.dtype, settings.device)
    if is_peft_adapter(source):
        base = adapter_base(source, settings.model) if settings.teacher else student_source(settings)
        model, tokenizer = load_merged(base, source, dtype)
    else:
        model, tokenizer = load_model(source, "--teacher"), source
    place(model, device, dtype)
    reuse_freed_memory(device)
    return Policy(model, Chat.load(tokenizer, model))


def _cached(role: str, settings: ModelSettings, fields: tuple[str, ...]) -> Path:
    lessons, spellings = environment_class(settings.env).lessons_digest(), [settings.model]
    weights: list[str | int] = []
    if (local := Path(settings.model)).is_dir():  # the same path may hold other weights tomorrow
        weights = [str(local.resolve()), *(file.stat().st_mtime_ns for file in sorted(local.glob("*.safetensors")))]
        relative = os.path.relpath(local)
        spellings += [name + end for name in (relative, f"./{relative}", str(local.absolute())) for end in ("", "/")]
    keys = ([lessons, model, *(getattr(settings, name) for name in fields), *weights] for model in spellings)
    names = (f"{role}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}" for key in keys)
    folders = [cache_folder() / "models" / name for name in names]
    return next(filter(Path.exists, folders), folders[0])


def _prepared(folder: Path, role: str) -> str:
    if not folder.exists():
        raise UserError(f"no {role} is prepared for these settings; run `projected-grpo prepare` with the same flags")
    return str(folder)
