"""`export`: a trained run as a model that plain transformers loads, or for LoRA as a PEFT adapter."""

from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.files import written_whole
from projected_grpo.train.models import load_trained
from projected_grpo.train.runs.checkpoint import trained_settings
from projected_grpo.train.settings import ExportSettings


def export(settings: ExportSettings) -> Path:
    folder = settings.folder or settings.run / "export"
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder}: already holds files; remove it, or pass another --folder")
    if trained_settings(settings.run)["adapter"] == "antipasto":  # bf16 would round the weights that are only copied
        settings = settings.model_copy(update={"dtype": "float32", "device": "cpu"})
    student = load_trained(settings.run, settings)
    with written_whole(folder) as scratch:
        student.adapter.export(scratch)
        student.chat.tokenizer.save_pretrained(scratch)
    return folder
