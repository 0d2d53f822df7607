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
        _reordered[weight] = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    reordered, product = _reordered[weight], torch.ops.mkldnn._linear_pointwise.default
    return lambda x: product(x, reordered, bias, "none", [], "") if is_bf16 or len(x) <= FEW_ROWS else plain(x)


def _linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    value, tangent = unpack_dual(x)
    if tangent is None:
        return F.linear(x, weight, bias)
    # Left to itself, forward mode spends a third product on the weight's tangent, which is zero.
    return make_dual(F.linear(value, weight, bias), F.linear(tangent, weight))
