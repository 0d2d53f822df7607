"""bf16 matrix products on a CPU without bf16 instructions, where torch's own run at a tenth of fp32's speed or less."""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

TILE = 2048  # small enough that the fp32 copies add little to a peak of memory


class WidenedProducts(TorchDispatchMode):
    """Inside it, products are taken in fp32 a tile at a time. Inputs and results stay in bf16."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        aten = torch.ops.aten
        if func in (aten.mm.default, aten.bmm.default) and args[0].dtype == torch.bfloat16:
            return _tiled_product(*args)
        if func in (aten.linear.default, aten.matmul.default):  # inference mode hands these over whole
            with self:
                return func.decompose(*args, **kwargs or {})
        return func(*args, **kwargs or {})


def _tiled_product(left: Tensor, right: Tensor) -> Tensor:
    """[..., M, K] @ [..., K, N]."""
    result = left.new_empty(*left.shape[:-1], right.shape[-1])
    rows, inner, columns = (
        [slice(start, start + TILE) for start in range(0, size, TILE)] for size in (*left.shape[-2:], right.shape[-1])
    )
    for m, n in product(rows, columns):
        result[..., m, n] = sum(left[..., m, k].float() @ right[..., k, n].float() for k in inner)
    return result
