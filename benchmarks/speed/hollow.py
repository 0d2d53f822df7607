"""Matrix products that take their memory and no time.

At Qwen3-4B's width, a CPU without bf16 instructions would need hours for the real ones.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class HollowProducts(TorchDispatchMode):
    """Inside it, a product gives zeros of the right shape. No tensor's size depends on the values."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        aten = torch.ops.aten
        if func in (aten.mm.default, aten.bmm.default):
            left, right = args  # [..., M, K] and [..., K, N]
            return left.new_zeros(*left.shape[:-1], right.shape[-1])
        if func in (aten.linear.default, aten.matmul.default):  # inference mode hands these over whole
            with self:
                return func.decompose(*args, **kwargs or {})
        return func(*args, **kwargs or {})
