"""The Python API: the commands' own code, on a model that the caller loaded and may be training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import torch
from peft import LoraConfig, PeftModel
from peft.tuners.lora import LoraLayer
from peft.utils import AuxiliaryTrainingWrapper
from torch import nn
from transformers import PreTrainedModel

from projected_grpo.errors import UserError
from projected_grpo.inputs.pairs import Pair, Pairs, as_pairs
from projected_grpo.model.adapter import Adapter
from projected_grpo.model.antipasto import AntiPaSTO, FactoredLinear
from projected_grpo.model.chat import Chat
from projected_grpo.model.fallback import kernels_kept, use_plain_kernels
from projected_grpo.model.lora_adapter import LoRA, add_lora
from projected_grpo.model.policy import Student
from projected_grpo.projection.extract import extract_direction
from projected_grpo.projection.project import project_delta_S_grad
from projected_grpo.projection.repair import forks_of, project_out
from projected_grpo.projection.v_hack import Direction, fitted, load_direction
from projected_grpo.settings import AdapterKind, Control, Loss


def wrap(
    model: PreTrainedModel | PeftModel,
    tokenizer: Any,
    adapter: AdapterKind | None = None,
    *,
    lora_rank: int = 32,
    seed: int = 0,
    micro_batch_tokens: int = 1536,
) -> "WrappedModel":
    """Freezes `model` and adds an adapter in place, AntiPaSTO by default. A `PeftModel` keeps its own LoRA."""
    _check_choice("adapter", adapter, (None, *get_args(AdapterKind)))
    if lora_rank < 1:
        raise UserError(f"lora_rank={lora_rank}: is no rank; pass 1 or more")
    base: Any = model.get_base_model() if isinstance(model, PeftModel) else model
    chat = Chat(tokenizer, base)
    added: Adapter
    if isinstance(model, PeftModel):
        if adapter == "antipasto":
            raise UserError("adapter='antipasto': this model has a PEFT adapter; call its merge_and_unload() first")
        added = _adopt_lora(model)
    elif any(isinstance(module, FactoredLinear | LoraLayer) for module in model.modules()):
        raise UserError("this model already has an adapter; use the first wrap's result, or pass the PeftModel")
    elif adapter == "lora":
        added = LoRA(model := add_lora(model, lora_rank, seed))
    else:
        added = AntiPaSTO(model, model.device, model.dtype)
    with kernels_kept(base):  # for the caller's own training
        student = Student(added, chat, micro_batch_tokens)
    # The fast path reads the weights of the head and the norms itself, and would miss what peft has put around them.
    replaced = any(isinstance(module, AuxiliaryTrainingWrapper) for module in base.modules())
    student.fast = student.fast and not replaced and not isinstance(base.get_output_embeddings(), LoraLayer)
    return WrappedModel(model, student)


class WrappedModel:
    """What `wrap` returns. `model` is the one to call, or to give to a trainer."""

    def __init__(self, model: PreTrainedModel | PeftModel, student: Student) -> None:
        self.model, self._student, self._adapter = model, student, student.adapter

    def parameters(self) -> list[nn.Parameter]:
        """The adapter's, for an optimizer."""
        return self._adapter.parameters()

    def extract_direction(
        self,
        pairs: Sequence[Pair],
        *,
        loss: Loss = "nll",
        top_k: int | None = None,
        control: Control | None = None,
        seed: int = 0,
    ) -> Direction:
        """From all of `pairs`, at the present weights."""
        _check_choice("loss", loss, get_args(Loss))
        _check_choice("control", control, (None, *get_args(Control)))
        if not pairs:
            raise UserError("pairs: is empty; pass at least one Pair")
        with self._for_scoring() as student, torch.enable_grad():
            return extract_direction(student, pairs, loss, top_k, control, seed)

    def load_direction(self, path: str | Path) -> Direction:
        """An untrained LoRA also takes on the weights that the direction was extracted at. Trained ones stay."""
        adapter = self._adapter
        weights, start = adapter.snapshot(), adapter.start
        untrained_lora = adapter.kind == "lora" and not any(b.any() for _, b in adapter.trainable.values())
        direction = load_direction(Path(path), adapter)
        if not untrained_lora:
            adapter.set_weights(weights)
            adapter.start = start
        return fitted(direction, adapter)

    def project_gradients(
        self, direction: Direction, *, keep_norm: bool = False, measure_only: bool = False
    ) -> dict[str, float]:
        """Call it after `backward()` and before clipping. Changes `.grad`, and returns the diagnostics."""
        if all(parameter.grad is None for parameter in self.parameters()):
            raise UserError("the adapter has no gradient to project; call backward() first")
        return project_delta_S_grad(self._adapter, fitted(direction, self._adapter), keep_norm, measure_only)

    def repair(self, pairs: Pairs, *, steps: int | None = None) -> list[float]:
        """Projects the pairs' hack out of the adapter's weights. Returns the excess before each step, in nats."""
        with self._for_scoring() as student:
            return project_out(student, forks_of(student, as_pairs(pairs)), steps)

    def export(self, folder: str | Path) -> None:
        """Saves what plain transformers can load, with the tokenizer. Call it last: it merges AntiPaSTO in place."""
        self._adapter.export(Path(folder))
        self._student.chat.tokenizer.save_pretrained(folder)

    @contextmanager
    def _for_scoring(self) -> Iterator[Student]:
        """No dropout or checkpointing, whatever a trainer has set. Afterwards the model is as it was."""
        model = self._student.model
        modes = {module: module.training for module in model.modules()}
        try:
            model.eval()
            with kernels_kept(model):
                if not self._student.fast:
                    use_plain_kernels(model)
                yield self._student
        finally:
            for module, training in modes.items():
                module.training = training


def _adopt_lora(model: PeftModel) -> LoRA:
    """Refuses what a projection would only partly cover."""
    if not isinstance(model.active_peft_config, LoraConfig):
        raise UserError(f"{type(model.active_peft_config).__name__}: is not LoRA; use peft's LoraConfig")
    if len(model.active_adapters) > 1:
        raise UserError(f"this model has the active adapters {model.active_adapters}; choose one with set_adapter()")
    for name, module in model.named_modules():
        if not isinstance(module, LoraLayer):
            continue
        if type(module.base_layer) is not nn.Linear or module.lora_variant or any(module.lora_bias.values()):
            raise UserError(f"{name}: is not plain LoRA on a Linear; leave out DoRA, quantization and such targets")
        if module.merged:
            raise UserError(f"{name}: its LoRA is merged, so it gets no gradient; call unmerge_adapter() first")
        if module.disable_adapters:
            raise UserError(f"{name}: its LoRA is disabled, so it gets no gradient; call enable_adapter_layers() first")
    adapter = LoRA(model)
    covered = set(adapter.parameters())
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and parameter not in covered:
            raise UserError(f"{name}: is trained outside LoRA's A and B, where nothing is projected; freeze it")
    for parameter in covered:  # `from_pretrained` freezes them
        parameter.requires_grad_()
    return adapter


def _check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UserError(f"{name}={value!r}: is unknown; choose from {', '.join(map(repr, choices))}")
