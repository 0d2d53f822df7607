"""A model as it is, with no adapter, for reading its states."""

import torch

from projected_grpo.model.chat import Chat
from projected_grpo.model.models import load_model, place
from projected_grpo.model.policy import Policy


def load_plain(source: str, device: torch.device, dtype: torch.dtype, micro_batch_tokens: int = 1536) -> Policy:
    model = load_model(source)
    place(model, device, dtype)
    return Policy(model, Chat.load(source, model), micro_batch_tokens)
