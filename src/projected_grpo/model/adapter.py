"""What AntiPaSTO and LoRA have in common.

A module's trainable weights count as one flat vector, and the module as a function of that vector. That one idea
gives per-sample gradients (a view of the vector for each sample) and the reference policy
(the starting vector).

Dimensions: n a module's trainable numbers, B samples, N tokens.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor, nn
from transformers import PreTrainedModel

from projected_grpo.model.frozen import Frozen, Linear, Merged, frozen_linear
from projected_grpo.settings import AdapterKind

Vectors = dict[str, Tensor]  # by module name
Products = Callable[[Vectors], Frozen]  # how to multiply by the frozen weights, with the adapter at these


class Adapter(ABC):
    kind: AdapterKind

    def __init__(self, model: PreTrainedModel, fingerprint: str, trainable: dict[str, list[nn.Parameter]]) -> None:
        self.model = model
        self.fingerprint = fingerprint  # of the weights under the adapter
        self.trainable = trainable
        self.start: Vectors = self.snapshot()

    @abstractmethod
    def linear(self, name: str, weights: Tensor, lengths: list[int] | None, frozen: Frozen) -> Linear:
        """The module at `weights` [n]; or at B views of them [B, n], each acting on the next `lengths[b]` tokens."""

    @abstractmethod
    def merged(self, names: list[str], weights: Vectors, frozen: Frozen) -> Merged:
        """Modules with one input, in as few products as can be. For sampling: it gives no gradient."""

    @abstractmethod
    def summed(self, first: Vectors, second: Vectors) -> Vectors:
        """Weights for `linear` that change the model by as much as two adapters together."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Saves what plain transformers can load. The adapter is not usable afterwards."""

    def bind(
        self, weights: Vectors | None = None, lengths: list[int] | None = None, products: Products | None = None
    ) -> dict[str, Linear]:
        weights = weights or self.weights()
        frozen = products(weights) if products else frozen_linear
        return {name: self.linear(name, vector, lengths, frozen) for name, vector in weights.items()}

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for group in self.trainable.values() for parameter in group]

    def weights(self) -> Vectors:
        return {name: torch.cat([part.flatten() for part in group]) for name, group in self.trainable.items()}

    @torch.no_grad()
    def snapshot(self) -> Vectors:
        return self.weights()

    def gradients(self) -> Vectors:
        return {
            name: torch.cat([(torch.zeros_like(part) if part.grad is None else part.grad).flatten() for part in group])
            for name, group in self.trainable.items()
        }

    def set_gradients(self, gradients: Vectors) -> None:
        for parameter, piece in self.pieces(gradients):
            parameter.grad = piece

    @torch.no_grad()
    def set_weights(self, weights: Vectors) -> None:
        for parameter, piece in self.pieces(weights):
            parameter.copy_(piece)

    def pieces(self, vectors: Vectors) -> list[tuple[nn.Parameter, Tensor]]:
        return [
            (parameter, piece.view_as(parameter).to(parameter))
            for name, group in self.trainable.items()
            for parameter, piece in zip(group, vectors[name].split([part.numel() for part in group]), strict=True)
        ]


def as_leaves(weights: Vectors) -> Vectors:
    """Copies, to take a gradient apart from the step's."""
    return {name: vector.detach().clone().requires_grad_() for name, vector in weights.items()}


def gradients_of(leaves: Vectors) -> Vectors:
    return {name: torch.zeros_like(each) if each.grad is None else each.grad for name, each in leaves.items()}


def summed_gradients(leaves: Vectors) -> Vectors:
    """Over the ranks. One that had nothing to score adds zeros."""
    own = gradients_of(leaves)
    return reduce(own, "sum") if PartialState().num_processes > 1 else own
