"""LoRA through peft, `W' = W + B A`, behind the same interface as AntiPaSTO. A module's vector is A, then B."""

from pathlib import Path
from typing import Any, cast

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor
from transformers import PreTrainedModel

from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.model.frozen import Frozen, Linear
from projected_grpo.model.models import fingerprint, linear_names

FP32_ROWS = 16  # up to here, a CPU takes longer to set up a narrow bf16 product than to compute it in fp32


def add_lora(model: PreTrainedModel, rank: int, seed: int) -> PeftModel:
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=linear_names(model), task_type="CAUSAL_LM")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed % 2**64)
        adapted = get_peft_model(model, config)
    assert isinstance(adapted, PeftModel)
    return adapted.eval()


class LoRA(Adapter):
    kind = "lora"

    def __init__(self, adapted: PeftModel) -> None:
        self.peft_model, self.slot = adapted, adapted.active_adapter
        model = cast(PreTrainedModel, adapted.get_base_model())
        self.layers: dict[str, Any] = {
            name: module
            for name, module in model.named_modules()
            if isinstance(module, LoraLayer) and self.slot in module.lora_A  # another adapter may have other targets
        }
        trainable = {
            name: [layer.lora_A[self.slot].weight, layer.lora_B[self.slot].weight]
            for name, layer in self.layers.items()
        }
        super().__init__(model, fingerprint(layer.base_layer.weight for layer in self.layers.values()), trainable)

    def linear(self, name: str, weights: Tensor, lengths: list[int] | None, frozen: Frozen) -> Linear:
        layer = self.layers[name]
        base = frozen(layer.base_layer.weight, layer.base_layer.bias)
        d_out, d_in = layer.base_layer.weight.shape
        rank, scaling = weights.shape[-1] // (d_in + d_out), layer.scaling[self.slot]

        def factors(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
            """[(B,) d_in, rank] and [(B,) rank, d_out]."""
            a, b = weights.to(dtype).split([rank * d_in, d_out * rank], -1)
            return a.unflatten(-1, (rank, -1)).mT, b.unflatten(-1, (-1, rank)).mT

        a, b = factors(layer.base_layer.weight.dtype)
        addmm = Tensor.addmm if a.dtype == torch.float32 else Tensor.addmm_  # a tape may hold an fp32 product

        def shared(x: Tensor) -> Tensor:
            return addmm(base(x), x @ a, b, alpha=scaling)

        def per_sample(x: Tensor) -> Tensor:
            samples = zip(x.split(lengths), a.unbind(), b.unbind(), strict=True)
            return base(x).add_(torch.cat([tokens @ own_a @ own_b for tokens, own_a, own_b in samples]), alpha=scaling)

        if lengths is not None:
            return per_sample
        if not (torch.is_inference_mode_enabled() and weights.is_cpu and a.dtype == torch.bfloat16):
            return shared
        down, up = (factor.contiguous() for factor in factors(torch.float32))
        return lambda x: base(x).add_(x.float() @ down @ up, alpha=scaling) if len(x) <= FP32_ROWS else shared(x)

    def summed(self, first: Vectors, second: Vectors) -> Vectors:
        """One LoRA of twice the rank."""
        both = {}
        for name, (a, b) in self.trainable.items():
            downs, ups = zip(*(each[name].split([a.numel(), b.numel()]) for each in (first, second)), strict=True)
            both[name] = torch.cat([*downs, torch.cat([up.view_as(b) for up in ups], 1).flatten()])
        return both

    def export(self, folder: Path) -> None:
        self.peft_model.save_pretrained(str(folder), save_embedding_layers=False)
