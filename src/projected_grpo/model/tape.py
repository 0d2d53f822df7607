"""What the frozen weights' products gave during sampling, so that the update need not compute it again.

An on-policy update scores the tokens that the sampler has just computed, at the same weights. Its forward pass still
runs, to build the graph, but looks each large product up. A token is known by its text: all tokens up to itself.

Dimensions: N tokens of a pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.frozen import Frozen, Linear, frozen_linear


class Tape:
    def __init__(self, weights: Vectors, capacity: int) -> None:
        self.weights = {name: vector.clone() for name, vector in weights.items()}  # the adapter's
        self.capacity = capacity  # in tokens; a pass that would exceed it ends the recording
        self.texts: list[tuple[int, ...]] = []  # of the recorded tokens
        self._outputs: dict[Tensor, tuple[list[Tensor], slice]] = {}  # by weight: each pass's product, and its columns
        self._has_room = True

    def announce(self, texts: Sequence[tuple[int, ...]]) -> None:
        """Names the tokens of the coming pass."""
        self._has_room &= len(self.texts) + len(texts) <= self.capacity
        if self._has_room:
            self.texts += texts

    def recording(self, *weights: Tensor, bias: Tensor | None = None) -> Linear:
        product, passes, column = frozen_linear(*weights, bias=bias), list[Tensor](), 0
        for weight in weights:
            self._outputs[weight] = passes, slice(column, column := column + len(weight))

        def linear(x: Tensor) -> Tensor:
            y = product(x)
            if self._has_room:
                passes.append(y.clone())  # adapters change it in place
            return y

        return linear

    def replaying(self, texts: Sequence[tuple[int, ...]], weights: Vectors) -> Frozen:
        """Products for a pass over these tokens, which compute only those that are not on the tape."""
        recorded = {text: row for row, text in enumerate(self.texts)}
        found = [recorded.get(text) for text in texts]
        if set(found) == {None} or not all(torch.equal(own, weights[name]) for name, own in self.weights.items()):
            return frozen_linear
        rows = torch.tensor([row or 0 for row in found])  # [N]
        missing = rows.new_tensor([token for token, row in enumerate(found) if row is None])

        def frozen(*weights: Tensor, bias: Tensor | None = None) -> Linear:
            [weight] = weights
            passes, columns = self._outputs[weight]
            if len(passes) > 1:
                passes[:] = [torch.cat(passes)]

            def look_up(x: Tensor) -> Tensor:
                y = passes[0][:, columns].index_select(0, rows)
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
