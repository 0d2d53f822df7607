"""Loading transformers models, finding what can be adapted in them, and naming them by their weights."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, PreTrainedModel

from projected_grpo.errors import UserError
from projected_grpo.terminal import notice_once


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


def place(model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Casts the frozen weights only: adapters and rotary frequencies stay in fp32."""
    for parameter in model.parameters():
        if not parameter.requires_grad:
            parameter.data = parameter.data.to(dtype)
    model.to(device)


def linear_names(model: PreTrainedModel) -> list[str]:
    """Every attention and MLP Linear that text passes through. Says which matrices that leaves out."""
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    linears = {name: each for name, each in model.named_modules() if isinstance(each, nn.Linear) and each not in ends}
    is_meta = model.device.type == "meta"  # which can only be counted
    called = set(linears.values()) if is_meta or is_supported(model) else _called_by_text(model, linears.values())
    names = [name for name, module in linears.items() if module in called]
    if not names:
        raise UserError(f"{model.name_or_path}: has no Linear layers to adapt; pass another --model")
    covered = {module.weight for module in (*called, *ends)}
    others = [name for name, weight in model.named_parameters() if weight.ndim > 1 and weight not in covered]
    if others and not is_meta:
        parts = sorted({re.sub(r"\.\d+\.", ".*.", name).removesuffix(".weight") for name in others})
        listed = ", ".join(parts[:4]) + f" and {len(parts) - 4} more" * (len(parts) > 4)
        notice_once(f"{model.name_or_path}: not adapted, since they are no Linear layers that text reaches: {listed}.")
    return names


def _called_by_text(model: PreTrainedModel, linears: Iterable[nn.Module]) -> set[nn.Module]:
    """Not a vision tower, a layer whose weight its parent reads directly, or a router that returns several things."""
    called: set[nn.Module] = set()

    def note(module: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor):
            called.add(module)

    with ExitStack() as hooks, torch.no_grad():
        for module in linears:
            hooks.enter_context(module.register_forward_hook(note))
        model(torch.tensor([[1, 2]], device=model.device), use_cache=False)
    return called


def is_supported(model: PreTrainedModel) -> bool:
    """Whether `decoder.py` computes what this model does."""
    config = model.config
    return (
        config.model_type in ("llama", "qwen2", "qwen3")
        and config.hidden_act == "silu"
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
        and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")  # these depend on the batch's length
    )


def fingerprint(weights: Iterator[Tensor]) -> str:
    """The same for the same values, whatever their dtype, device or folder."""
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.detach().to("cpu", torch.float32).contiguous().numpy().data)
    return digest.hexdigest()[:16]
