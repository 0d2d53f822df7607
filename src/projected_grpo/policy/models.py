"""Loading transformers models, naming them by their weights, and merging PEFT adapters into them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from peft import PeftConfig, PeftModel, get_peft_model_state_dict, load_peft_weights
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, PreTrainedModel
from transformers.utils import find_adapter_config_file

from projected_grpo.errors import UserError


@contextmanager
def loading(source: str, flag: str) -> Iterator[None]:
    """Turns the many ways in which a model fails to load into one line."""
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:160]
        raise UserError(f"{source}: cannot load it ({cause}); pass a hub id or a folder as {flag}") from None


def load_model(source: str, flag: str = "--model") -> PreTrainedModel:
    """On the CPU, frozen, and in the dtype it was stored in, so that its SVD does not depend on the compute dtype."""
    with loading(source, flag):
        model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(source, dtype="auto")
    return model.eval().requires_grad_(False)


def is_peft_adapter(source: str) -> bool:
    with loading(source, "--teacher"):
        return find_adapter_config_file(source) is not None


def adapter_base(adapter: str, default: str) -> str:
    """The folder that an adapter was trained on where that still exists, else `default`."""
    with loading(adapter, "--teacher"):
        base = PeftConfig.from_pretrained(adapter).base_model_name_or_path
    return str(base) if base and Path(base).is_dir() else default


def load_merged(base: str, adapter: str, dtype: torch.dtype) -> PreTrainedModel:
    model = load_model(base)
    misfit = UserError(f"{adapter}: does not fit {base}; pass the model it was trained on as --model")
    with loading(adapter, "--teacher"):
        try:
            adapted = PeftModel.from_pretrained(model, adapter, torch_device="cpu")
        except RuntimeError as error:
            raise (misfit if "size mismatch" in str(error) else error) from None
        # peft only warns of layers that the adapter or the model lacks.
        stored, expected = (
            load_peft_weights(adapter, "cpu"),
            get_peft_model_state_dict(adapted, save_embedding_layers=False),
        )
    if any("lora_" in name for name in stored.keys() ^ expected.keys()):
        raise misfit
    return merge(adapted, dtype)


def merge(adapted: PeftModel, dtype: torch.dtype) -> PreTrainedModel:
    """Adds in fp32 and rounds once, a layer at a time so that no whole fp32 model is ever held."""
    for layer in adapted.modules():
        if isinstance(layer, BaseTunerLayer):
            layer.float().merge()
            layer.to(dtype)
    merged: PreTrainedModel = adapted.unload()
    return merged


def place(model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Casts the frozen weights only: adapters and rotary frequencies stay in fp32."""
    for parameter in model.parameters():
        if not parameter.requires_grad:
            parameter.data = parameter.data.to(dtype)
    model.to(device)


def linear_names(model: PreTrainedModel) -> list[str]:
    """Every attention and MLP Linear."""
    head = model.get_output_embeddings()
    names = [name for name, module in model.named_modules() if isinstance(module, nn.Linear) and module is not head]
    if not names:
        raise UserError(f"{model.name_or_path}: has no Linear layers to adapt; pass another --model")
    return names


def fingerprint(weights: Iterator[Tensor]) -> str:
    """The same for the same values, whatever their dtype, device or folder."""
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()[:16]
