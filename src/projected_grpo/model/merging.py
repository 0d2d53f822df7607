"""Merging a PEFT adapter into its base model."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from peft import PeftConfig, PeftModel, get_peft_model_state_dict, load_peft_weights
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from transformers import AutoTokenizer, PreTrainedModel
from transformers.utils import cached_file, find_adapter_config_file

from projected_grpo.errors import UserError
from projected_grpo.model.models import load_model, loading


def is_peft_adapter(source: str, flag: str = "--teacher") -> bool:
    with loading(source, flag):
        return find_adapter_config_file(source) is not None


def adapter_base(adapter: str, default: str) -> str:
    """The folder that an adapter was trained on where that still exists, else `default`."""
    with loading(adapter, "--teacher"):
        base = PeftConfig.from_pretrained(adapter).base_model_name_or_path
    return str(base) if base and Path(base).is_dir() else default


def load_merged(
    base: str, adapter: str, dtype: torch.dtype, base_flag: str = "--model", flag: str = "--teacher"
) -> tuple[PreTrainedModel, str]:
    """Also says where its tokenizer is: an adapter that added tokens brings its own."""
    model = load_model(base, base_flag)
    with loading(adapter, flag):
        config, stored = PeftConfig.from_pretrained(adapter), load_peft_weights(adapter, "cpu")
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        remedy = "pass its rollouts as --pool" if flag == "--teacher" else "pass a LoRA adapter or a whole model"
        raise UserError(f"{adapter}: depends on the prompt, so it cannot be merged; {remedy}")
    tokens = _vocabulary(model, stored)
    if tokens != model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(tokens, mean_resizing=False)
    remedy = f"pass the model it was trained on as {base_flag}"
    with loading(adapter, flag):
        try:
            adapted = PeftModel.from_pretrained(model, adapter, torch_device="cpu")
        except RuntimeError as error:
            if "size mismatch" not in str(error):
                raise
            where = str(error).partition("size mismatch for ")[2].partition(":")[0]
            raise UserError(f"{adapter}: does not fit {base}, where {where} has another shape; {remedy}") from None
    # peft only warns of layers that the adapter or the model lacks.
    expected = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    if unmatched := sorted(name for name in stored.keys() ^ expected.keys() if "lora_" in name):
        raise UserError(f"{adapter}: does not fit {base}, since only one of them has {unmatched[0]}; {remedy}")
    return merge(adapted, dtype), adapter if _added_tokens(adapter, base) else base


def _added_tokens(adapter: str, base: str) -> bool:
    with loading(adapter, "--teacher"):
        if not cached_file(adapter, "tokenizer_config.json", _raise_exceptions_for_missing_entries=False):
            return False
        return len(AutoTokenizer.from_pretrained(adapter)) > len(AutoTokenizer.from_pretrained(base))


def merge(adapted: PeftModel, dtype: torch.dtype) -> PreTrainedModel:
    """Adds in fp32 and rounds once, a layer at a time so that no whole fp32 model is ever held."""
    uses = Counter(weight for _, weight in adapted.named_parameters(remove_duplicate=False))
    for layer in adapted.modules():
        if isinstance(layer, BaseTunerLayer):
            base: Any = layer.get_base_layer()
            if hasattr(base, "weight") and uses[base.weight] > 1:  # a tied head must not change the embeddings
                base.weight = nn.Parameter(base.weight.clone(), requires_grad=False)
                adapted.config.tie_word_embeddings = False
            if isinstance(base, nn.Linear) and base.bias is None and any(getattr(layer, "lora_bias", {}).values()):
                base.bias = nn.Parameter(base.weight.new_zeros(base.out_features), requires_grad=False)
            layer.float().merge()
            layer.to(dtype)
    merged: PreTrainedModel = adapted.unload()
    return merged


def _vocabulary(model: PreTrainedModel, stored: dict[str, Tensor]) -> int:
    """peft saves the whole embeddings with an adapter whose vocabulary was changed."""
    ends: Any = model.get_input_embeddings(), model.get_output_embeddings()
    names = [name for name, module in model.named_modules() if module in ends]
    keys = [f"base_model.model.{name}{layer}.weight" for name in names for layer in ("", ".base_layer")]
    return next((len(stored[key]) for key in keys if key in stored), len(ends[0].weight))
