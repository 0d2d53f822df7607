"""The hack direction and its file. Dimensions: k directions, n a module's trainable numbers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.inputs.pairs import Pair
from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.model.tensor_file import read_tensors, write_tensors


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
    remedy = f"{extract} for this one, with another --out or --v-hack-path"
    if about["adapter"] != adapter.kind:
        raise UserError(f"{path}: is a direction for the {about['adapter']} adapter; {remedy}")
    if about["model"]["fingerprint"] != adapter.fingerprint:
        raise UserError(f"{path}: is a direction for another model ({about['model']['name']}); {remedy}")
    if {name: v.shape for name, v in direction.first.items()} != {name: w.shape for name, w in adapter.start.items()}:
        raise UserError(f"{path}: is a direction for another LoRA rank or other modules; {remedy}")
    if direction.start:
        adapter.start_from(direction.start)
    return direction
