"""AntiPaSTO: train only the singular values of each Linear, `W' = U diag(S + delta_S) Vh`.

Dimensions: r = min(d_in, d_out), B samples, N tokens.
"""

from functools import lru_cache
from pathlib import Path

import torch
from einops import rearrange
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from transformers import PreTrainedModel

from projected_grpo.errors import UserError
from projected_grpo.files import write_bytes
from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.model.frozen import Frozen, Linear, Merged, frozen_linear, stacked
from projected_grpo.model.models import fingerprint, linear_names
from projected_grpo.settings import cache_folder
from projected_grpo.terminal import progress


class FactoredLinear(nn.Module):
    """`y = U((S + delta_S) * (Vh x))`, with `W` gone."""

    U: Tensor  # [d_out, r]
    S: Tensor  # [r], fp32
    Vh: Tensor  # [r, d_in]

    def __init__(self, svd_file: Path, bias: Tensor | None, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.svd_file, self.bias = svd_file, bias
        for name, factor in _read_svd(svd_file).items():
            kept = factor.to(device, torch.float32 if name == "S" else dtype, copy=True)
            self.register_buffer(name, kept, persistent=False)
        self.delta_S = nn.Parameter(torch.zeros_like(self.S))

    def forward(self, x: Tensor) -> Tensor:
        return self.at(self.delta_S)(x)

    def at(self, delta_S: Tensor, lengths: list[int] | None = None, frozen: Frozen = frozen_linear) -> Linear:
        down, up = frozen(self.Vh), frozen(self.U, bias=self.bias)
        scale = self.S + delta_S  # [r] or [B, r]
        if self.U.dtype == torch.float32 and lengths is None:
            return lambda x: up(down(x) * scale)

        # A bf16 scale would round a small delta_S away, and an fp32 one would copy every activation to fp32.
        # So add in fp32, then apply the sum in two parts: rounded, and what the rounding lost.
        coarse = torch.atleast_2d(scale.detach())[0].to(self.U.dtype)
        fine = (scale - coarse).to(self.U.dtype)

        def linear(x: Tensor) -> Tensor:
            h = down(x)  # [N, r]
            fine_by_token = fine if lengths is None else _owners(tuple(lengths), h.device, h.dtype) @ fine
            return up(torch.addcmul(h.detach() * fine_by_token, h, coarse))  # fine is too small to matter for dh

        return linear

    def multiplied_out(self) -> nn.Linear:
        svd = _read_svd(self.svd_file)  # in fp32, unlike our own copy
        linear = nn.Linear(self.Vh.shape[1], self.U.shape[0], bias=False, device="meta")
        linear.weight = nn.Parameter(svd["U"] * (svd["S"] + self.delta_S.detach().cpu()) @ svd["Vh"])
        linear.bias = self.bias  # type: ignore[assignment]
        return linear


class AntiPaSTO(Adapter):
    kind = "antipasto"

    def __init__(self, model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
        names = linear_names(model)
        identity = fingerprint(model.get_parameter(f"{name}.weight") for name in names)
        files = {name: cache_folder() / "svd" / identity / f"{name}.safetensors" for name in names}
        for name in progress([name for name in names if not files[name].exists()], "SVD"):
            _write_svd(files[name], model.get_parameter(f"{name}.weight").detach().to(device, torch.float32))
        for name in names:
            del model.get_submodule(name).weight
        # W's pages stay resident while any weight still points into the checkpoint's memory map.
        for parameter in model.requires_grad_(False).parameters():
            parameter.data = parameter.data.clone()
        self.layers: dict[str, FactoredLinear] = {}
        for name in names:
            self.layers[name] = FactoredLinear(files[name], model.get_submodule(name).bias, device, dtype)  # type: ignore[arg-type]
            model.set_submodule(name, self.layers[name])
        super().__init__(model, identity, {name: [layer.delta_S] for name, layer in self.layers.items()})

    def linear(self, name: str, weights: Tensor, lengths: list[int] | None, frozen: Frozen) -> Linear:
        return self.layers[name].at(weights, lengths, frozen)

    def merged(self, names: list[str], weights: Vectors, frozen: Frozen) -> Merged:
        layers = [self.layers[name] for name in names]
        down, ups = frozen(*(layer.Vh for layer in layers)), _ups(layers, frozen)
        scale = torch.cat([self.layers[name].S + weights[name] for name in names])
        return lambda x: ups(down(x).mul_(scale))  # in place, the product is taken in fp32

    def summed(self, first: Vectors, second: Vectors) -> Vectors:
        return {name: vector + second[name] for name, vector in first.items()}

    def export(self, folder: Path) -> None:
        self.model.to("cpu", torch.float32)  # bf16 weights would round small changes away
        for name in list(self.layers):  # each layer's factors go as its W comes
            self.model.set_submodule(name, self.layers.pop(name).multiplied_out())
        self.model.save_pretrained(folder)


def _ups(layers: list[FactoredLinear], frozen: Frozen) -> Merged:
    """Each layer's `U` on its own columns of [N, sum of r]. On a GPU, a last pair of one shape takes one product."""
    ranks, U = [len(layer.S) for layer in layers], layers[-1].U
    if len(layers) < 2 or U.is_cpu or layers[-2].U.shape != U.shape or layers[-1].bias is not None:
        ups = [frozen(layer.U, bias=layer.bias) for layer in layers]
        return lambda h: [up(own) for up, own in zip(ups, h.split(ranks, 1), strict=True)]
    pair = rearrange(stacked([layers[-2].U, U]), "(two d) r -> two r d", two=2)
    others, column = [frozen(layer.U, bias=layer.bias) for layer in layers[:-2]], sum(ranks[:-2])
    return (
        lambda h: [
            *(up(h[:, :column]) for up in others),  # at most one: the queries'
            *rearrange(h[:, column:], "n (two r) -> two n r", two=2).bmm(pair).unbind(),
        ]
    )


def _write_svd(path: Path, weight: Tensor) -> None:
    # CUDA's default driver is less exact, and a direction means little in another basis.
    factors = torch.linalg.svd(weight, full_matrices=False, driver="gesvd" if weight.is_cuda else None)
    named = {key: factor.cpu().contiguous() for key, factor in zip(("U", "S", "Vh"), factors, strict=True)}
    write_bytes(path, save(named))


def _read_svd(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except SafetensorError:
        raise UserError(f"{path}: this cached SVD is damaged; delete it and rerun") from None


@lru_cache(maxsize=1)
def _owners(lengths: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """One-hot [N, B]. As a matmul, its backward pass sums each sample's tokens in fp32."""
    return torch.eye(len(lengths), dtype=dtype).repeat_interleave(torch.tensor(lengths), dim=0).to(device)
