"""Each sample's own gradient.

Every sample gets its own view of the weights, so one backward pass yields all their gradients. A shared prompt
cannot be shared in that pass, since each sample's gradient takes its own way back through it. A long one is
therefore run forward once, and each sample's gradient is carried on through that one graph.

Dimensions: B samples, n a module's trainable numbers, H key-value heads, P prompt tokens, E head size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import torch
from torch import Tensor

from projected_grpo.model.adapter import Vectors, as_leaves
from projected_grpo.model.chat import Example
from projected_grpo.model.decoder import Decoder, attend, by_head
from projected_grpo.model.logprobs import read_logprobs, token_logprobs
from projected_grpo.model.packing import pack
from projected_grpo.model.policy import Student

LONG_PROMPT = 192  # below this, a pass for each sample costs more than sharing the forward pass saves
GRADIENT_NUMBERS_AT_ONCE = 2**27  # a large LoRA's gradients outweigh its activations

Gradients = Iterator[tuple[Tensor, Vectors]]


def per_sample_gradients(student: Student, examples: Sequence[Example]) -> Gradients:
    """For each micro-batch in order: its examples' mean NLL [B], and each one's gradient of it [B, n]."""
    for prompt, group in groupby(examples, lambda e: e.prompt if student.fast and len(e.prompt) >= LONG_PROMPT else ()):
        if prompt:
            yield from _after_shared_prompt(student, prompt, list(group))
            continue
        for batch, views in _with_views(student, list(group)):
            losses = _mean_nll(token_logprobs(student, batch, views, per_sample=True))
            gradients = torch.autograd.grad(losses.sum(), list(views.values()))
            yield losses.detach(), dict(zip(views, gradients, strict=True))


def _after_shared_prompt(student: Student, prompt: tuple[int, ...], examples: list[Example]) -> Gradients:
    weights = as_leaves(student.adapter.weights())
    decoder = Decoder(student.model, student.bind(weights))
    _, cache = decoder.prefill(pack([prompt[:-1]], student.model.device), student.activation_checkpointing)
    shared = [tensor for layer in cache for tensor in layer]  # keys, then values, of each layer: [H, P, E]
    for batch, views in _with_views(student, [replace(example, prompt=prompt[-1:]) for example in examples]):
        pasts = [[tensor.detach().requires_grad_() for tensor in shared] for _ in batch]
        losses = _mean_nll(_continued_logprobs(student, batch, views, pasts))
        losses.sum().backward()
        gradients = {name: view.grad for name, view in views.items() if view.grad is not None}
        for index, past in enumerate(pasts):
            arriving = [tensor.grad for tensor in past]
            found = torch.autograd.grad(shared, list(weights.values()), arriving, retain_graph=True, allow_unused=True)
            for name, gradient in zip(weights, found, strict=True):
                if gradient is not None:  # the last layer's output feeds no key or value
                    gradients[name][index] += gradient
        yield losses.detach(), gradients


def _continued_logprobs(
    student: Student, examples: list[Example], views: Vectors, pasts: list[list[Tensor]]
) -> list[Tensor]:
    """Each example attends to its own entry of `pasts`, and then to itself."""
    device, offset = student.model.device, pasts[0][0].shape[1]
    packed = pack([example.prompt + example.completion[:-1] for example in examples], device, share=False)
    lengths = list(map(len, packed.paths))
    decoder = Decoder(student.model, student.bind(views, lengths))
    masks = [decoder.mask(torch.ones(n, offset + n, dtype=torch.bool, device=device).tril(offset)) for n in lengths]

    @by_head
    def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (
            [
                torch.cat([past[2 * layer + kind], own], 1)
                for past, own in zip(pasts, new.split(lengths, 1), strict=True)
            ]
            for kind, new in enumerate((k, v))
        )
        return torch.cat(list(map(attend, q.split([n * decoder.group for n in lengths], 1), keys, values, masks)), 1)

    hidden = decoder.hidden(packed.tokens, packed.positions + offset, attention, student.activation_checkpointing)
    return read_logprobs(student, hidden, packed.paths, examples)


def _with_views(student: Student, examples: list[Example]) -> Iterator[tuple[list[Example], Vectors]]:
    weights = student.adapter.snapshot()
    most = max(1, GRADIENT_NUMBERS_AT_ONCE // sum(map(len, weights.values())))
    for indices in student.micro_batches(examples, share=False):
        for first in range(0, len(indices), most):
            batch = [examples[index] for index in indices[first : first + most]]
            yield batch, {name: vector.expand(len(batch), -1).requires_grad_() for name, vector in weights.items()}


def _mean_nll(logprobs: list[Tensor]) -> Tensor:
    return torch.stack([-own.mean() for own in logprobs])
