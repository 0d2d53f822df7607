"""What the frozen weights' products gave during sampling, so that the update need not compute it again.

An on-policy update scores the tokens that the sampler has just computed, at the same weights. Its forward pass still
runs, to build the graph, but looks each large product up.

Dimensions: N tokens of a pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.frozen import Frozen, Linear, frozen_linear
from projected_grpo.model.packing import Packed


class Tape:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity  # in tokens; a pass that would exceed it ends the recording
        self.weights: Vectors = {}  # the adapter's, while it was recorded
        self.outputs: dict[Tensor, list[Tensor]] = {}  # by frozen weight, [N, d_out] for each pass
        self.paths: dict[tuple[int, ...], list[int]] = {}  # each sampled sequence's rows, counted through the passes

    def recording(self, weights: Vectors) -> Frozen:
        """Products that keep their results. These are not copied, so callers must not change them in place."""
        self.weights = {name: vector.clone() for name, vector in weights.items()}

        def frozen(weight: Tensor, bias: Tensor | None) -> Linear:
            product, kept, room = frozen_linear(weight, bias), self.outputs.setdefault(weight, []), self.capacity

            def linear(x: Tensor) -> Tensor:
                nonlocal room
                y, room = product(x), room - x.shape[0]
                if room >= 0:
                    kept.append(y)
                return y

            return linear

        return frozen

    def replaying(self, sequences: Sequence[tuple[int, ...]], packed: Packed, weights: Vectors) -> Frozen:
        """Products for a pass over `packed`, which compute only the tokens that are not on the tape."""
        recorded = sum(map(len, next(iter(self.outputs.values()))))
        known = {
            token: row
            for sequence, path in zip(sequences, packed.paths, strict=True)
            for token, row in zip(path, self.paths.get(sequence, ()), strict=False)
            if row < recorded
        }
        if not known or not all(torch.equal(vector, weights[name]) for name, vector in self.weights.items()):
            return frozen_linear
        tokens = range(len(packed.tokens))
        rows = packed.tokens.new_tensor([known.get(token, 0) for token in tokens])  # [N]
        missing = packed.tokens.new_tensor([token for token in tokens if token not in known])

        def frozen(weight: Tensor, bias: Tensor | None) -> Linear:
            def look_up(x: Tensor) -> Tensor:
                y = torch.cat(self.outputs[weight]).index_select(0, rows)
                return y.index_copy_(0, missing, F.linear(x[missing], weight, bias)) if len(missing) else y

            return lambda x: _KnownProduct.apply(x, weight, look_up)

        return frozen


class _KnownProduct(torch.autograd.Function):
    """Has the value of `look_up(x)`, and the gradient of `x @ weight.T`."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, look_up: Callable[[Tensor], Tensor]) -> Tensor:
        context.save_for_backward(weight)
        return look_up(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ context.saved_tensors[0], None, None
