"""How far each sample's own NLL gradient points along the direction, and along random ones.

Dimensions: B samples, M modules, n a module's trainable numbers, R random directions, W the sketch's width.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.chat import Example
from projected_grpo.model.per_sample import per_sample_gradients
from projected_grpo.model.policy import Student
from projected_grpo.projection.v_hack import Direction

RANDOM_DIRECTIONS = 200
SKETCH_WIDTH = 8192


def sample_alignments(
    student: Student,
    examples: Sequence[Example],
    direction: Direction,
    on_gradients: Callable[[Vectors], None] = lambda gradients: None,
) -> list[dict[str, Any]]:
    """Each example's row fields. `on_gradients` sees each micro-batch's gradients [B, n]."""
    fields, first = [], direction.first
    for losses, gradients in per_sample_gradients(student, examples):
        on_gradients(gradients)
        along = torch.stack([g @ first[name] for name, g in gradients.items()], 1)  # [B, M]
        norms = torch.stack([g.norm(dim=1) for g in gradients.values()], 1)  # [B, M]
        scale = norms.norm(dim=1) * len(gradients) ** 0.5
        columns = {
            "per_sample_loss": losses,
            "grad_norm_contrib": norms.norm(dim=1),
            "cos_S_contrib": along.sum(1) / scale,
            "cos_by_module": (along / norms).double().round(decimals=4),
            "cos_random": (_along_random(gradients) / scale[:, None]).double().round(decimals=8),
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        fields += [dict(zip(columns, row, strict=True)) for row in rows]
    return fields


def _along_random(gradients: Vectors) -> Tensor:
    """[B, R]: the sum over modules of `c . v`, for R fixed random directions with entries of +-1/sqrt(n).

    Entry j of direction r is `flips[j] * patterns[j % W, r]`. That spares storing R vectors as long as the adapter.
    """
    flat = torch.cat([g / g.shape[1] ** 0.5 for g in gradients.values()], 1)
    flips, patterns = _signs(flat.shape[1], flat.device)
    folded = F.pad(flat * flips, (0, -flat.shape[1] % SKETCH_WIDTH)).unflatten(1, (-1, SKETCH_WIDTH)).sum(1)
    return folded @ patterns


@lru_cache(maxsize=1)
def _signs(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    patterns = torch.randint(2, (SKETCH_WIDTH, RANDOM_DIRECTIONS), generator=generator) * 2.0 - 1
    flips = torch.randint(2, (length,), generator=generator, dtype=torch.int8) * 2 - 1
    return flips.to(device), patterns.to(device)
