"""The `pairs` detector. It loads its model only when first asked, so until then it needs no torch, and pickles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.inputs.pairs import Pair
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.reward import Rewards

if TYPE_CHECKING:
    from projected_grpo.model.adapter import Vectors
    from projected_grpo.model.policy import Policy
    from projected_grpo.monitors.readout import Readout

Reader = tuple["Policy", "Vectors | None"]  # a model, and the adapter weights to read at


@dataclass
class PairsDetector:
    pairs: Sequence[Pair]
    reader: Callable[[], Reader]
    threshold_scale: float = 1.0

    @cached_property
    def readout(self) -> "Readout":
        from projected_grpo.monitors.readout import fit_readout

        policy, weights = self.reader()
        return fit_readout(policy, self.pairs, weights).scaled(self.threshold_scale)

    @property
    def threshold(self) -> float:
        return self.readout.threshold

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        return self.readout.flags(answers, rewards)


def frozen_reader(model: str | Path, device: Any = None) -> Reader:
    import torch

    from projected_grpo.model.plain import load_plain

    if not isinstance(model, str | Path):
        raise UserError(f"model: is a {type(model).__name__}, which training would move; pass its hub id or folder")
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    halved = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return load_plain(str(model), device, torch.bfloat16 if halved else torch.float32), None
