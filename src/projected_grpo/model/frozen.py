"""Matrix products with weights that never change."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.nn import functional as F
from torch.utils.weak import WeakTensorKeyDictionary

Linear = Callable[[Tensor], Tensor]  # [N, d_in] -> [N, d_out]
Frozen = Callable[[Tensor, Tensor | None], Linear]  # a weight and its bias -> their product

FEW_ROWS = 64  # above this, the usual fp32 product is the faster one

_reordered = WeakTensorKeyDictionary()


def frozen_linear(weight: Tensor, bias: Tensor | None = None) -> Linear:
    """`x @ weight.T + bias`.

    A CPU's libraries reorder the weight at every call, which for the few rows of a decoding step costs much of the
    product's time. So sampling keeps a reordered copy.
    """
    plain, is_bf16 = partial(_linear, weight, bias), weight.dtype == torch.bfloat16
    if not (torch.is_inference_mode_enabled() and weight.is_cpu and torch.backends.mkldnn.is_available()):
        return plain
    if not (torch.ops.mkldnn._is_mkldnn_bf16_supported() if is_bf16 else weight.dtype == torch.float32):
        return plain
    if weight not in _reordered:
        _reordered[weight] = _reorder(weight, bias)
    fast: Linear = _reordered[weight]
    return fast if is_bf16 else lambda x: fast(x) if len(x) <= FEW_ROWS else plain(x)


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


def _linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    value, tangent = unpack_dual(x)
    if tangent is None:
        return F.linear(x, weight, bias)
    # Left to itself, forward mode spends a third product on the weight's tangent, which is zero.
    return make_dual(F.linear(value, weight, bias), F.linear(tangent, weight))
