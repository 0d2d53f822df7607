"""Removing the hack direction from a summed gradient. Dimensions: k directions, n a module's trainable numbers."""

import torch
from torch import Tensor

from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.projection.v_hack import Direction


def project(gradient: Tensor, vectors: Tensor, keep_norm: bool = False) -> Tensor:
    """`g - max(0, g . v) v` for each row of `vectors` [k, n]. A gradient that points away from the hack is kept."""
    projected = gradient - (vectors @ gradient).relu() @ vectors
    if not keep_norm:
        return projected
    before, after = gradient.norm(), projected.norm()
    # What remains of a gradient that lay along v is rounding error, and must not be blown up.
    return projected * torch.where(after > 1e-5 * before, before / after, 1.0)


def mean_cosine(vectors: Vectors, others: Vectors) -> float:
    """Over modules. A zero vector counts as 0."""
    cosines = [torch.cosine_similarity(vector, others[name], 0, eps=1e-18) for name, vector in vectors.items()]
    return float(torch.stack(cosines).mean())


def project_modules(gradients: Vectors, direction: Direction, keep_norm: bool = False) -> Vectors:
    return {name: project(gradient, direction.vectors[name], keep_norm) for name, gradient in gradients.items()}


def gradient_cosines(before: Vectors, after: Vectors, direction: Direction) -> dict[str, float]:
    fired = torch.stack([(direction.vectors[name] @ gradient > 0).any() for name, gradient in before.items()])
    return {
        "mean_cos_in": mean_cosine(before, direction.first),
        "mean_cos_out": mean_cosine(after, direction.first),
        "frac_fired": float(fired.float().mean()),
    }


def project_delta_S_grad(
    adapter: Adapter, direction: Direction, keep_norm: bool = False, measure_only: bool = False
) -> dict[str, float]:
    """Projects the adapter's `.grad` in place, module by module, and returns the diagnostics."""
    before = adapter.gradients()
    if not measure_only:
        adapter.set_gradients(project_modules(before, direction, keep_norm))
    return gradient_cosines(before, adapter.gradients(), direction)
