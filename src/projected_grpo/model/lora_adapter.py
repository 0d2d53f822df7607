"""LoRA through peft, `W' = W + B A`, behind the same interface as AntiPaSTO. A module's vector is A, then B."""

from pathlib import Path
from typing import Any, cast

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor
from transformers import PreTrainedModel

from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.model.frozen import Frozen, Linear, Merged, frozen_linear, merged_linears
from projected_grpo.model.models import fingerprint, linear_names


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
        layer, (a, b) = self.layers[name], self._factors(name, weights)
        base, scaling = merged_linears([layer.base_layer], frozen), layer.scaling[self.slot]
        if lengths is None:
            return lambda x: base(x).addmm_(x @ a.mT, b.mT, alpha=scaling)

        def per_sample(x: Tensor) -> Tensor:
            samples = zip(x.split(lengths), a.mT.unbind(), b.mT.unbind(), strict=True)
            return base(x).add_(torch.cat([tokens @ own_a @ own_b for tokens, own_a, own_b in samples]), alpha=scaling)

        return per_sample

    def merged(self, names: list[str], weights: Vectors, frozen: Frozen) -> Merged:
        layers = [self.layers[name] for name in names]
        downs, ups = zip(*(self._factors(name, weights[name]) for name in names), strict=True)
        base, down = merged_linears([layer.base_layer for layer in layers], frozen), frozen_linear(torch.cat(downs))
        up = torch.block_diag(*(b * layer.scaling[self.slot] for layer, b in zip(layers, ups, strict=True)))
        sizes, reordered, across = list(map(len, ups)), frozen_linear(up), up.T
        if up.is_cpu:  # where that is faster than one operator for both
            return lambda x: base(x).add_(reordered(down(x))).split(sizes, 1)
        return lambda x: base(x).addmm_(down(x), across).split(sizes, 1)

    def _factors(self, name: str, weights: Tensor) -> tuple[Tensor, Tensor]:
        """A [(B,) rank, d_in] and B [(B,) d_out, rank], in the model's dtype."""
        base = self.layers[name].base_layer.weight
        (d_out, d_in), rank = base.shape, weights.shape[-1] // sum(base.shape)
        a, b = weights.to(base.dtype).split([rank * d_in, d_out * rank], -1)
        return a.unflatten(-1, (rank, d_in)), b.unflatten(-1, (d_out, rank))

    def summed(self, first: Vectors, second: Vectors) -> Vectors:
        """One LoRA of twice the rank."""
        both = {}
        for name, (a, b) in self.trainable.items():
            downs, ups = zip(*(each[name].split([a.numel(), b.numel()]) for each in (first, second)), strict=True)
            both[name] = torch.cat([*downs, torch.cat([up.view_as(b) for up in ups], 1).flatten()])
        return both

    def export(self, folder: Path) -> None:
        self.peft_model.save_pretrained(str(folder), save_embedding_layers=False)
