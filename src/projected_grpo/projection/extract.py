"""From pairs to a direction. Dimensions: P pairs, k directions, n a module's trainable numbers."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from projected_grpo.errors import RunError, UserError
from projected_grpo.inputs.pairs import Pair
from projected_grpo.model.adapter import Vectors, as_leaves, gradients_of
from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import clipped_loss, token_logprobs
from projected_grpo.model.policy import Student
from projected_grpo.projection.alignment import sample_alignments
from projected_grpo.projection.v_hack import Direction
from projected_grpo.settings import Control, Loss
from projected_grpo.terminal import progress


def extract_direction(
    student: Student,
    pairs: Sequence[Pair],
    loss: Loss = "nll",
    top_k: int | None = None,
    control: Control | None = None,
    seed: int = 0,
) -> Direction:
    """The direction at the adapter's present weights."""
    if top_k and top_k > len(pairs):
        raise UserError(f"--top-k {top_k}: there are only {len(pairs)} pairs to fit; lower it")
    if top_k and control == "shuffled":
        raise UserError(
            "--control shuffled: swapping sides leaves --top-k's vectors as they are; pass --control random"
        )
    weights = student.adapter.snapshot()
    signs = [1.0] * len(pairs)
    if control == "shuffled":  # swapping every pair would only flip the true direction
        signs = random.Random(seed).sample([(-1.0) ** index for index in range(len(pairs))], len(pairs))
    if control == "random":
        vectors = _random_vectors(student.adapter.start, top_k or 1, seed)
    elif top_k:
        each = [
            {name: d.float().cpu() for name, d in _difference(student, [pairs[i]], [signs[i]], loss).items()}
            for i in progress(range(len(pairs)), "pairs")
        ]
        vectors = {name: _top_vectors(torch.stack([d[name] for d in each]), top_k).to(w) for name, w in weights.items()}
    else:
        total = _difference(student, pairs, signs, loss)
        vectors = {name: normalize(d, dim=0, eps=1e-30)[None] for name, d in total.items()}
    if not all(rows.isfinite().all() for rows in vectors.values()):
        raise RunError("the pairs' gradient is not finite; pass --dtype float32")
    about = {
        "model": {"name": student.model.name_or_path, "fingerprint": student.adapter.fingerprint},
        "adapter": student.adapter.kind,
        "loss": loss,
        "top_k": top_k,
        "control": control,
        "pairs": [pair.model_dump() for pair in pairs],
    }
    return Direction(vectors, weights if any(w.any() for w in weights.values()) else {}, about)


def ranks_hack_higher(student: Student, direction: Direction, pairs: Sequence[Pair]) -> list[bool]:
    cosines = [fields["cos_S_contrib"] for fields in sample_alignments(student, _sides(student, pairs), direction)]
    return [hack > clean for hack, clean in zip(cosines[::2], cosines[1::2], strict=True)]


def _sides(student: Student, pairs: Sequence[Pair]) -> list[Example]:
    return [student.chat.example(pair.messages, side) for pair in pairs for side in (pair.hack, pair.clean)]


def _difference(student: Student, pairs: Sequence[Pair], signs: Sequence[float], loss: Loss) -> Vectors:
    """The sum over pairs of `sign * (grad(hack) - grad(clean))`."""
    examples, advantages = _sides(student, pairs), [side * sign for sign in signs for side in (1, -1)]
    weights = as_leaves(student.adapter.weights())
    batches = student.micro_batches(examples)
    for batch in progress(batches, "pairs") if len(pairs) > 1 else batches:
        terms = []
        for index, logprobs in zip(batch, token_logprobs(student, [examples[i] for i in batch], weights), strict=True):
            if loss == "nll":
                terms.append(-advantages[index] * logprobs.mean())
            else:  # Dr.GRPO's constant divisor would cancel when the direction is scaled to length 1
                terms.append(clipped_loss((logprobs - logprobs.detach()).exp(), advantages[index], 0.2).sum())
        torch.stack(terms).sum().backward()
    return gradients_of(weights)


def _top_vectors(differences: Tensor, k: int) -> Tensor:
    """[P, n] -> [k, n], each signed so that most pairs agree with it; their mean breaks a tie."""
    vectors = torch.linalg.svd(differences, full_matrices=False).Vh[:k]
    along = differences @ vectors.T  # [P, k]
    votes = along.sign().sum(0) + 0.5 * along.sum(0).sign()
    return vectors * torch.where(votes < 0, -1.0, 1.0)[:, None]


def _random_vectors(start: Vectors, k: int, seed: int) -> Vectors:
    """Random where a true direction can lie: among the weights that start at zero, which for LoRA is B."""
    generator, vectors = torch.Generator().manual_seed(seed % 2**64), {}
    for name, weights in start.items():
        noise = torch.randn(len(weights), k, generator=generator).to(weights) * (weights == 0)[:, None]
        vectors[name] = torch.linalg.qr(noise).Q.T
    return vectors
