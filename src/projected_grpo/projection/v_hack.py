"""The hack direction and its file. Dimensions: k directions, n a module's trainable numbers."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from projected_grpo.errors import UserError
from projected_grpo.inputs.pairs import Pair
from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.model.tensor_file import read_tensors, write_tensors

# Two random draws of LoRA's A have a cosine near 0; training leaves it near 1.
SAME_A_COSINE = 0.3


@dataclass
class Direction:
    vectors: Vectors  # [k, n] with orthonormal rows; descending a gradient g with g . v > 0 moves toward the hack
    start: Vectors  # [n], the adapter's weights at which it was taken; empty when those are zeros
    about: dict[str, Any] = field(default_factory=dict)  # model, adapter, loss, control, pairs

    @property
    def first(self) -> Vectors:
        return {name: rows[0] for name, rows in self.vectors.items()}

    @property
    def pairs(self) -> list[Pair]:
        return [Pair(**fields) for fields in self.about["pairs"]]

    def save(self, path: Path | str) -> None:
        write_tensors(Path(path), {"v": self.vectors, "start": self.start}, self.about)


def load_direction(path: Path, adapter: Adapter) -> Direction:
    """Also gives the adapter the direction's starting weights: for LoRA, `v` means nothing under another `A`."""
    extract = f"run `projected-grpo extract --adapter {adapter.kind}`"
    groups, about = read_tensors(path, extract, adapter.model.device, needs="pairs")
    direction = Direction(groups["v"], groups["start"], about)
    if other := _made_for_other(direction, adapter):
        remedy = f"{extract} for this one, with another --out or --v-hack-path"
        raise UserError(f"{path}: is a direction for {other}; {remedy}")
    if direction.start:
        adapter.set_weights(direction.start)
        adapter.start = adapter.snapshot()
    return direction


def fitted(direction: Direction, adapter: Adapter) -> Direction:
    """The direction on the adapter's device, if it belongs to this adapter."""
    if other := _made_for_other(direction, adapter):
        raise UserError(f"this direction is for {other}; extract one from this model")
    if adapter.kind == "lora":
        name = next(iter(adapter.start))
        if torch.cosine_similarity(adapter.start[name].cpu(), direction.start[name].cpu(), 0) < SAME_A_COSINE:
            raise UserError("this direction is for another random LoRA A; call load_direction before any training")
    return replace(direction, vectors={name: rows.to(adapter.model.device) for name, rows in direction.vectors.items()})


def _made_for_other(direction: Direction, adapter: Adapter) -> str | None:
    if (kind := direction.about["adapter"]) != adapter.kind:
        return f"the {kind} adapter"
    if (model := direction.about["model"])["fingerprint"] != adapter.fingerprint:
        return f"another model ({model['name']})"
    theirs, ours = ({name: len(each) for name, each in vectors.items()} for vectors in (direction.first, adapter.start))
    return None if theirs == ours else "another LoRA rank or other modules"
