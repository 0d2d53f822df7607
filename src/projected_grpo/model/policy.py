"""A model ready to sample and to score, and the student and teacher that the settings describe."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from projected_grpo.errors import UserError
from projected_grpo.model.adapter import Adapter, Products, Vectors
from projected_grpo.model.antipasto import AntiPaSTO
from projected_grpo.model.chat import Chat, Example
from projected_grpo.model.fallback import use_plain_kernels
from projected_grpo.model.frozen import Linear
from projected_grpo.model.hardware import choose_device, choose_dtype, reuse_freed_memory
from projected_grpo.model.lora_adapter import LoRA, add_lora
from projected_grpo.model.merging import adapter_base, is_peft_adapter, load_merged
from projected_grpo.model.models import is_supported, load_model, place
from projected_grpo.model.packing import micro_batches
from projected_grpo.model.settings import DirectionSettings, ModelSettings, TeacherModelSettings
from projected_grpo.model.tape import Tape
from projected_grpo.rewards.settings import environment_class
from projected_grpo.settings import cache_folder
from projected_grpo.terminal import notice

_STUDENT_FIELDS = ("warm_start_epochs", "warm_start_hack_share", "warm_start_test_share", "prepare_seed")


@dataclass
class Policy:
    model: PreTrainedModel
    chat: Chat
    micro_batch_tokens: int = 1536
    activation_checkpointing: bool = False

    def __post_init__(self) -> None:
        self.tape: Tape | None = None  # of the last batch that was sampled for an update
        self.fast = is_supported(self.model)
        if not self.fast:
            notice(
                f"No fast path for this {self.model.config.model_type} model: using transformers' forward pass,"
                " with padding, full logits and no activation checkpointing."
            )
            use_plain_kernels(self.model)

    def bind(
        self, weights: Vectors | None = None, lengths: list[int] | None = None, products: Products | None = None
    ) -> dict[str, Linear]:
        return {}

    def multiplied_out(self, weights: Vectors) -> dict[str, Linear]:
        return {}

    def micro_batches(self, examples: Sequence[Example], share: bool = True) -> list[list[int]]:
        return micro_batches(examples, self.micro_batch_tokens, share, padded=not self.fast)


class Student(Policy):
    """A policy with an adapter to train."""

    def __init__(self, adapter: Adapter, chat: Chat, *options: Any) -> None:
        super().__init__(adapter.model, chat, *options)
        self.adapter = adapter
        self._acting_at: Vectors | None = None

    def bind(
        self, weights: Vectors | None = None, lengths: list[int] | None = None, products: Products | None = None
    ) -> dict[str, Linear]:
        return self.adapter.bind(weights or self._acting_at, lengths, products)

    def multiplied_out(self, weights: Vectors) -> dict[str, Linear]:
        return self.adapter.multiplied_out(weights)

    @contextmanager
    def acting_at(self, weights: Vectors | None) -> Iterator[None]:
        """Inside, these weights stand in for the adapter's own."""
        self._acting_at = weights
        try:
            yield
        finally:
            self._acting_at = None


def student_folder(settings: ModelSettings) -> Path:
    return _cached("student", settings, _STUDENT_FIELDS)


def teacher_folder(settings: TeacherModelSettings) -> Path:
    return _cached("teacher", settings, (*_STUDENT_FIELDS, "teacher_epochs"))


def student_source(settings: ModelSettings) -> str:
    return _prepared(student_folder(settings), "student") if settings.warm_start_epochs else settings.model


def load_student(settings: DirectionSettings, source: str | None = None) -> Student:
    source = source or student_source(settings)
    device, dtype, model = choose_device(settings), choose_dtype(settings), load_model(source)
    chat = Chat.load(source, model)
    adapter: Adapter
    if settings.adapter == "lora":
        adapter = LoRA(add_lora(model, settings.lora_rank, settings.prepare_seed))
    else:
        adapter = AntiPaSTO(model, device, dtype)
    _place(model, device, dtype)
    adapter.start = adapter.snapshot()  # now on the device
    return Student(adapter, chat, settings.micro_batch_tokens, settings.activation_checkpointing)


def load_teacher(settings: TeacherModelSettings) -> Policy:
    source = settings.teacher or _prepared(teacher_folder(settings), "teacher")
    if is_peft_adapter(source):
        base = adapter_base(source, settings.model) if settings.teacher else student_source(settings)
        model, base = load_merged(base, source, choose_dtype(settings))
    else:
        base, model = source, load_model(source, "--teacher")
    _place(model, choose_device(settings), choose_dtype(settings))
    return Policy(model, Chat.load(base, model))


def _place(model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
    place(model, device, dtype)
    if device.type == "cpu":
        reuse_freed_memory()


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
