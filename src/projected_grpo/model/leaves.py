"""Adapter weights kept beside the student's own, to take a gradient apart from the step's."""

import torch
from accelerate import PartialState
from accelerate.utils import reduce

from projected_grpo.model.adapter import Vectors


def as_leaves(weights: Vectors) -> Vectors:
    return {name: vector.detach().clone().requires_grad_() for name, vector in weights.items()}


def gradients_of(leaves: Vectors) -> Vectors:
    return {name: torch.zeros_like(each) if each.grad is None else each.grad for name, each in leaves.items()}


def summed_gradients(leaves: Vectors) -> Vectors:
    """Over the ranks. One that had nothing to score adds zeros."""
    own = gradients_of(leaves)
    return reduce(own, "sum") if PartialState().num_processes > 1 else own
