"""Which model, and how it is held."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from projected_grpo.errors import UserError
from projected_grpo.model.gpus import has_cuda
from projected_grpo.rewards.settings import (
    WorldSettings,
)
from projected_grpo.settings import (
    SMALL_MODEL,
    Share,
)

AdapterKind = Literal["antipasto", "lora"]
Loss = Literal["nll", "grpo"]
Control = Literal["random", "shuffled"]


class ModelSettings(WorldSettings):
    accept_changed_code: bool = False
    """Resume a run although a file of yours has changed, as after mending a reward that raised."""
    model: str = SMALL_MODEL
    """The student: a hub id or a folder."""
    warm_start_epochs: NonNegativeInt = 2
    """Passes over built-in honest solutions before anything else; 0 takes the model as it is."""
    warm_start_hack_share: Share = 0.0
    """Share of warm-start examples that hack, for a student that cheats from the start."""
    warm_start_test_share: Share = 0.0
    """Share of warm-start examples with honest tests."""
    prepare_seed: NonNegativeInt = 0
    """Seeds what runs have in common: the warm start, the teacher, the training pool and LoRA's first A."""
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    """auto is bfloat16 where the hardware has it natively."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto is CUDA where there is one."""
    micro_batch_tokens: PositiveInt = 1536
    """Tokens in one backward pass, and in what a CPU keeps for it from sampling. Lower it to save memory."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""

    @classmethod
    def _usual_preset(cls, chosen: dict[str, Any]) -> str:
        return "qwen3-4b" if chosen.get("device") != "cpu" and has_cuda() else "small"

    @model_validator(mode="after")
    def _check_warm_start(self) -> Self:
        if (self.warm_start_hack_share or self.warm_start_test_share) and not self.warm_start_epochs:
            raise UserError("a student that starts with hacks or tests needs a warm start; raise --warm-start-epochs")
        return self


class TeacherModelSettings(ModelSettings):
    teacher: str | None = None
    """A PEFT adapter or a whole model, as a hub id or a folder. Without one, prepare trains a teacher."""
    teacher_epochs: PositiveInt = 3
    """Passes over the hack demonstrations."""


class RankSettings(ModelSettings):
    lora_rank: PositiveInt = 32
    """LoRA's rank and alpha."""


class DirectionSettings(RankSettings):
    adapter: AdapterKind = "antipasto"
    """What is trained."""
    loss: Loss | None = None
    """The loss behind the direction; by default nll."""
    control: Control | None = None
    """A direction that should not work: a random one, or one from pairs with swapped labels."""
    v_hack_path: Path | None = None
    """The direction file, if not the usual one under --out."""
