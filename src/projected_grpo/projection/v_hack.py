"""The hack direction and its file. Dimensions: k directions, n a module's trainable numbers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from projected_grpo.errors import UserError
from projected_grpo.inputs.pairs import Pair
from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.model.settings import DirectionSettings
from projected_grpo.model.tensor_file import read_header, read_tensors, write_tensors
from projected_grpo.train.runs.layout import direction_path

Directed = TypeVar("Directed", bound=DirectionSettings)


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
    groups, about = read_tensors(path, _remedy(adapter.kind), adapter.model.device, needs="pairs")
    direction = Direction(groups["v"], groups["start"], about)
    remedy = f"run `projected-grpo extract --adapter {adapter.kind}` for this one, with another --out or --v-hack-path"
    if about["adapter"] != adapter.kind:
        raise UserError(f"{path}: is a direction for the {about['adapter']} adapter; {remedy}")
    if about["model"]["fingerprint"] != adapter.fingerprint:
        raise UserError(f"{path}: is a direction for another model ({about['model']['name']}); {remedy}")
    if {name: v.shape for name, v in direction.first.items()} != {name: w.shape for name, w in adapter.start.items()}:
        raise UserError(f"{path}: is a direction for another LoRA rank or other modules; {remedy}")
    if direction.start:
        adapter.start_from(direction.start)
    return direction


def find_direction(settings: DirectionSettings) -> tuple[Path, dict[str, Any]]:
    """The file that the settings point to, and what it says of itself."""
    control = f" --control {settings.control} --seed {settings.seed}" if settings.control else ""
    remedy = _remedy(f"{settings.adapter} --loss {settings.loss or 'nll'}{control}")
    path = direction_path(settings)
    about = read_header(path, remedy, needs="pairs")
    for name in ("loss", "control"):
        if getattr(settings, name) not in (None, about[name]):
            raise UserError(f"{path}: was extracted with --{name} {about[name]}; drop --{name}, or pass another file")
    return path, about


def with_direction(settings: Directed) -> Directed:
    """With the loss and the control of the direction file, after which a run is named."""
    _, about = find_direction(settings)
    return settings.model_copy(update={"loss": about["loss"], "control": about["control"]})


def _remedy(flags: str) -> str:
    return f"run `projected-grpo extract --adapter {flags}`"
