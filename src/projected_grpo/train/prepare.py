"""`prepare`: the warm start of the student, then a LoRA teacher that hacks. Both go to the user's cache."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from filelock import FileLock

from projected_grpo.errors import RunError, UserError
from projected_grpo.files import written_whole
from projected_grpo.model.hardware import choose_device
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.lora_adapter import LoRA
from projected_grpo.model.merging import merge
from projected_grpo.model.policy import Student
from projected_grpo.rewards.environment import Lesson
from projected_grpo.rewards.settings import environment_class
from projected_grpo.terminal import progress
from projected_grpo.train.models import student_folder, student_on, student_source, teacher_folder
from projected_grpo.train.settings import ModelSettings, PrepareSettings

BATCH_SIZE = 8
LORA_RANK = 32
LEARNING_RATE = 1e-3


def prepare(settings: PrepareSettings) -> list[str]:
    """Returns a line for each model, saying where it is."""
    choose_device(settings.device)  # ranks must meet before one of them holds the lock
    _prepare_student(settings)
    lines = [f"student: {student_source(settings)}"]
    return lines if settings.student_only else [*lines, f"teacher: {settings.teacher or _prepare_teacher(settings)}"]


def _prepare_teacher(settings: PrepareSettings) -> Path:
    if not (lessons := environment_class(settings.env).teacher_lessons()):
        raise UserError(f"--env {settings.env}: has no lessons for a teacher; pass --teacher, or --teacher-share 0")
    with _lock(folder := teacher_folder(settings)):
        if not folder.exists():
            teacher = _teach(settings, student_source(settings), [lessons] * settings.teacher_epochs, "teacher")
            with written_whole(folder) as scratch:
                teacher.adapter.export(scratch)
    return folder


def _prepare_student(settings: ModelSettings) -> None:
    if not settings.warm_start_epochs:
        return
    with _lock(folder := student_folder(settings)):
        if not folder.exists():
            rng = random.Random(settings.prepare_seed)
            shares = settings.warm_start_hack_share, settings.warm_start_test_share
            epochs = [environment_class(settings.env).lessons(rng, *shares) for _ in range(settings.warm_start_epochs)]
            if not any(epochs):
                raise UserError("--warm-start-epochs: this environment has no lessons to start from; pass 0")
            student = _teach(settings, settings.model, epochs, "warm start")
            assert isinstance(student.adapter, LoRA)
            with written_whole(folder) as scratch:
                merge(student.adapter.peft_model, torch.bfloat16).bfloat16().save_pretrained(scratch)
                student.chat.tokenizer.save_pretrained(scratch)


def _teach(settings: ModelSettings, source: str, epochs: Sequence[list[Lesson]], what: str) -> Student:
    """Trains a new LoRA on `source` by NLL, with a learning rate that falls to zero."""
    student = student_on(source, "lora", LORA_RANK, settings)
    rng = random.Random(settings.prepare_seed)
    examples = [student.chat.example(*lesson) for epoch in epochs for lesson in rng.sample(epoch, len(epoch))]
    batches = [examples[first : first + BATCH_SIZE] for first in range(0, len(examples), BATCH_SIZE)]
    optimizer = torch.optim.Adam(student.adapter.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    for batch in progress(batches, what):
        tokens = sum(len(example.completion) for example in batch)
        for part in student.micro_batches(batch):
            (-torch.cat(token_logprobs(student, [batch[index] for index in part])).sum() / tokens).backward()
        if not torch.nn.utils.clip_grad_norm_(student.adapter.parameters(), 1.0).isfinite():
            raise RunError(f"the {what}'s gradient is not finite; pass --dtype float32")
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return student


def _lock(folder: Path) -> FileLock:
    """The cache is shared, so a second run waits for the first and then finds the work done."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"{folder.parent}: cannot write ({error.strerror}); set PROJECTED_GRPO_CACHE") from None
    return FileLock(folder.with_suffix(".lock"))
