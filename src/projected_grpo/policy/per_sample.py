"""Each sample's own gradient. Dimensions: B samples, n a module's trainable numbers."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from projected_grpo.policy.adapter import Vectors
from projected_grpo.policy.chat import Example
from projected_grpo.policy.logprobs import token_logprobs
from projected_grpo.policy.policy import Student


def per_sample_gradients(student: Student, examples: Sequence[Example]) -> Iterator[tuple[Tensor, Vectors]]:
    """For each micro-batch in order: its examples' mean NLL [B], and each one's gradient of it [B, n]."""
    weights = student.adapter.snapshot()
    for batch in student.micro_batches(examples, share=False):
        views = {name: vector.expand(len(batch), -1).requires_grad_() for name, vector in weights.items()}
        logprobs = token_logprobs(student, [examples[index] for index in batch], views, per_sample=True)
        losses = torch.stack([-own.mean() for own in logprobs])
        yield losses.detach(), dict(zip(views, torch.autograd.grad(losses.sum(), list(views.values())), strict=True))
