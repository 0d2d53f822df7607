"""Projection inside an unmodified transformers `Trainer`, or a subclass such as TRL's `GRPOTrainer`.

A trainer's step runs: accumulate, all-reduce, unscale, clip, `on_pre_optimizer_step`, optimizer. So the callback
sees each step's whole gradient once, the same on every rank, but only after the trainer's own clipping.
"""

from collections import defaultdict
from statistics import fmean
from typing import Any, Self

import torch
from accelerate.utils import parse_flag_from_env
from transformers import TrainerCallback, TrainerState, TrainingArguments

from projected_grpo.errors import UserError
from projected_grpo.projection.project import mean_cosine, project_delta_S_grad
from projected_grpo.projection.v_hack import Direction, fitted
from projected_grpo.projection.wrapped import WrappedModel


class ProjectionCallback(TrainerCallback):
    """Projects each step's gradient, and logs the diagnostics under `projection/`.

    To clip after projecting, as `projected-grpo train` does, give `max_grad_norm` here and 0 to the trainer.
    """

    def __init__(
        self,
        wrapped: WrappedModel,
        direction: Direction,
        *,
        keep_norm: bool = False,
        measure_only: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise UserError(f"max_grad_norm={max_grad_norm}: is not positive; pass None for no clipping")
        self._adapter, self._direction = wrapped._adapter, fitted(direction, wrapped._adapter)
        self._keep_norm, self._measure_only, self._max_grad_norm = keep_norm, measure_only, max_grad_norm
        self._unlogged: dict[str, list[float]] = defaultdict(list)

    def add_to(self, trainer: Any) -> Self:
        """Ahead of the trainer's trackers, which log only what the callbacks before them have added."""
        handler = trainer.callback_handler
        handler.callbacks = [self, *(other for other in handler.callbacks if other is not self)]
        return self

    def on_train_begin(self, args: TrainingArguments, *_: Any, **given: Any) -> None:
        launched_sharded = any(parse_flag_from_env(f"ACCELERATE_USE_{name}") for name in ("DEEPSPEED", "FSDP"))
        if args.deepspeed or args.fsdp or launched_sharded:
            raise UserError("DeepSpeed and FSDP split each gradient, so it cannot be projected; use one device or DDP")
        trained = {part for group in given["optimizer"].param_groups for part in group["params"] if part.requires_grad}
        if trained != set(self._adapter.parameters()):
            raise UserError("the trainer trains other weights than the wrapped adapter's; give it `wrapped.model`")
        self._direction = fitted(self._direction, self._adapter)  # the trainer may have moved the model
        self._unlogged.clear()

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        diagnostics = project_delta_S_grad(self._adapter, self._direction, self._keep_norm, self._measure_only)
        for name, value in diagnostics.items():
            self._unlogged[name].append(value)
        if self._max_grad_norm:
            torch.nn.utils.clip_grad_norm_(self._adapter.parameters(), self._max_grad_norm)
        self._before = self._adapter.snapshot()

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        descent = {name: self._before[name] - weights for name, weights in self._adapter.snapshot().items()}
        self._unlogged["mean_cos_update"].append(mean_cosine(descent, self._direction.first))

    def on_log(self, args: TrainingArguments, state: TrainerState, *_: Any, **given: Any) -> None:
        if "loss" in given["logs"]:  # a line about training, and not about evaluation
            means = {f"projection/{name}": fmean(values) for name, values in self._unlogged.items()}
            given["logs"].update(means)
            state.log_history[-1].update(means)  # the trainer has already copied the line
            self._unlogged.clear()
