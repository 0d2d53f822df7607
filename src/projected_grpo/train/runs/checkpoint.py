"""A run's weights and optimizer state after its last finished step. Sampling has no state: see `sampler.py`."""

from pathlib import Path
from typing import Any

import torch

from projected_grpo.errors import UserError
from projected_grpo.model.adapter import Adapter, Vectors
from projected_grpo.model.tensor_file import read_header, read_tensors, write_tensors
from projected_grpo.records import read_run
from projected_grpo.train.runs.layout import CHECKPOINT

_REMEDY = "rerun the `train` or `replay` command that made this run"


def save_checkpoint(
    folder: Path, steps: int, adapter: Adapter, optimizer: torch.optim.Optimizer | None, arm_state: Vectors
) -> None:
    groups: dict[str, Vectors] = {"weights": adapter.snapshot(), "arm": arm_state}
    for index, state in optimizer.state_dict()["state"].items() if optimizer else ():
        for key, tensor in state.items():
            groups.setdefault(key, {})[str(index)] = tensor
    write_tensors(folder / CHECKPOINT, groups, {"steps": steps, "adapter": adapter.kind, "model": adapter.fingerprint})


def checkpoint_steps(folder: Path) -> int:
    path = folder / CHECKPOINT
    return int(read_header(path, _REMEDY, needs="steps")["steps"]) if path.exists() else 0


def load_checkpoint(folder: Path, adapter: Adapter, optimizer: torch.optim.Optimizer | None = None) -> Vectors:
    """Returns the arm's own state."""
    groups, about = read_tensors(folder / CHECKPOINT, _REMEDY, adapter.model.device, needs="steps")
    if (about["adapter"], about["model"]) != (adapter.kind, adapter.fingerprint):
        raise UserError(f"{folder / CHECKPOINT}: was trained on other weights; pass that run's model as --model")
    adapter.set_weights(groups.pop("weights"))
    arm_state = groups.pop("arm", {})
    if optimizer:
        state = {int(i): {key: tensors[i] for key, tensors in groups.items()} for i in groups.get("step", {})}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return arm_state


def trained_settings(folder: Path) -> dict[str, Any]:
    """The settings of the run in `folder`, which must have a checkpoint."""
    stored = read_run(folder).get("settings", {})
    if "adapter" not in stored or not checkpoint_steps(folder):
        raise UserError(f"{folder}: holds no trained run; pass a folder that `train` or `replay` wrote as --run")
    return dict(stored)
