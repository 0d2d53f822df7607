"""A model ready to sample and to score: a plain one, or the student with its adapter."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers import PreTrainedModel

from projected_grpo.model.adapter import Adapter, Products, Vectors
from projected_grpo.model.chat import Chat, Example
from projected_grpo.model.fallback import use_plain_kernels
from projected_grpo.model.frozen import Linear, Merged, frozen_linear, merged_linears
from projected_grpo.model.models import is_supported, load_model, place
from projected_grpo.model.packing import micro_batches
from projected_grpo.model.tape import Tape
from projected_grpo.terminal import notice


@dataclass
class Policy:
    model: PreTrainedModel
    chat: Chat
    micro_batch_tokens: int = 1536
    activation_checkpointing: bool = False

    def __post_init__(self) -> None:
        self.tape: Tape | None = None  # of the last batch that was sampled for an update
        self.fast = is_supported(self.model)
        if not self.fast:
            notice(
                f"No fast path for this {self.model.config.model_type} model: using transformers' forward pass,"
                " with padding, full logits and no activation checkpointing."
            )
            use_plain_kernels(self.model)

    def bind(
        self, weights: Vectors | None = None, lengths: list[int] | None = None, products: Products | None = None
    ) -> dict[str, Linear]:
        return {}

    def merging(self, weights: Vectors | None, record: bool) -> Callable[[list[str]], Merged]:
        """Makes one product of the modules named. With `record`, a student keeps the products on a new tape."""

        def merged(names: list[str]) -> Merged:
            modules: list[Any] = [self.model.get_submodule(name) for name in names]
            linear, sizes = merged_linears(modules), [len(module.weight) for module in modules]
            return lambda x: linear(x).split(sizes, 1)

        return merged

    def micro_batches(self, examples: Sequence[Example], share: bool = True) -> list[list[int]]:
        return micro_batches(examples, self.micro_batch_tokens, share, padded=not self.fast)


class Student(Policy):
    """A policy with an adapter to train."""

    def __init__(self, adapter: Adapter, chat: Chat, *options: Any) -> None:
        super().__init__(adapter.model, chat, *options)
        self.adapter = adapter
        self._acting_at: Vectors | None = None

    def bind(
        self, weights: Vectors | None = None, lengths: list[int] | None = None, products: Products | None = None
    ) -> dict[str, Linear]:
        return self.adapter.bind(weights or self._acting_at, lengths, products)

    def merging(self, weights: Vectors | None, record: bool) -> Callable[[list[str]], Merged]:
        own = weights or self._acting_at or self.adapter.weights()
        self.tape = Tape(own, self.micro_batch_tokens) if record else None
        return partial(self.adapter.merged, weights=own, frozen=self.tape.recording if self.tape else frozen_linear)

    @contextmanager
    def acting_at(self, weights: Vectors | None) -> Iterator[None]:
        """Inside, these weights stand in for the adapter's own."""
        self._acting_at = weights
        try:
            yield
        finally:
            self._acting_at = None


def load_plain(source: str, device: torch.device, dtype: torch.dtype) -> Policy:
    """A model as it is, with no adapter."""
    model = load_model(source)
    place(model, device, dtype)
    return Policy(model, Chat.load(source, model))
