"""Matrix products with weights that never change."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.weak import WeakTensorKeyDictionary

Linear = Callable[[Tensor], Tensor]  # [N, d_in] -> [N, d_out]
Merged = Callable[[Tensor], Sequence[Tensor]]  # several modules with one input -> the output of each

FEW_ROWS = 64  # above this, the usual fp32 product is the faster one

_stacked, _reordered = WeakTensorKeyDictionary(), WeakTensorKeyDictionary()


class Frozen(Protocol):
    """A way to multiply by frozen weights."""

    def __call__(self, *weights: Tensor, bias: Tensor | None = None) -> Linear: ...


def frozen_linear(*weights: Tensor, bias: Tensor | None = None) -> Linear:
    """`x @ weight.T + bias`. Several weights take one product, whose outputs lie side by side.

    A CPU's libraries reorder the weight at every call, which for the few rows of a decoding step costs much of the
    product's time. So sampling keeps a reordered copy.
    """
    weight = stacked(weights)
    plain, is_bf16 = partial(F.linear, weight=weight, bias=bias), weight.dtype == torch.bfloat16
    if not (torch.is_inference_mode_enabled() and weight.is_cpu and torch.backends.mkldnn.is_available()):
        return plain
    if not (torch.ops.mkldnn._is_mkldnn_bf16_supported() if is_bf16 else weight.dtype == torch.float32):
        return plain
    if weight not in _reordered:
        _reordered[weight] = _reorder(weight, bias)
    fast: Linear = _reordered[weight]
    return fast if is_bf16 else lambda x: fast(x) if len(x) <= FEW_ROWS else plain(x)


def stacked(weights: Sequence[Tensor]) -> Tensor:
    """The weights' rows in one matrix. They become views of it, so it costs no memory."""
    if len(weights) == 1:
        return weights[0]
    if weights[0] not in _stacked:
        with torch.inference_mode(False):  # training goes on using them
            whole = _stacked[weights[0]] = torch.cat(list(weights))
            for weight, view in zip(weights, whole.split(list(map(len, weights))), strict=True):
                weight.data = view
    return _stacked[weights[0]]


def merged_linears(modules: Sequence[torch.nn.Linear], frozen: Frozen = frozen_linear) -> Linear:
    """One product for modules with one input. In the models that we merge, all of them have a bias or none has."""
    bias = None if modules[0].bias is None else torch.cat([module.bias for module in modules])
    return frozen(*(module.weight for module in modules), bias=bias)


def _reorder(weight: Tensor, bias: Tensor | None) -> Linear:
    if weight.dtype == torch.float32 and torch.backends.quantized.engine == "x86" and _fits_fp16(weight):
        # Few rows wait for memory, and this reads half as much. The arithmetic stays in fp32.
        halved = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        return lambda x: torch.ops.quantized.linear_dynamic_fp16.default(x, halved)
    reordered, product = torch.ops.mkldnn._reorder_linear_weight(weight, 16), torch.ops.mkldnn._linear_pointwise.default
    return lambda x: product(x, reordered, bias, "none", [], "")


def _fits_fp16(weight: Tensor) -> bool:
    """True of weights that were stored in 16 bits. Only those under 1e-5 can change, and by at most 3e-8."""
    return all((rows - rows.half()).abs_().max() <= 2**-25 for rows in weight.split(64))
