"""Token-level projection: which tokens' terms push toward the hack. Dimensions: T a completion's tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.policy import Student
from projected_grpo.projection.v_hack import Direction


@torch.no_grad()
def token_scores(student: Student, direction: Direction, examples: Sequence[Example]) -> list[Tensor]:
    """[T] for each example: the derivative of each token's log-probability along `-v`, where hacks get likelier.

    It is taken at the starting policy, so that training cannot move it. Of several directions, the one that
    moves a token most counts.
    """
    scores = []
    for batch in student.micro_batches(examples):
        along_each = []
        for k in range(min(map(len, direction.vectors.values()))):
            with forward_ad.dual_level():
                start = student.adapter.start
                duals = {name: forward_ad.make_dual(start[name], -direction.vectors[name][k]) for name in start}
                logprobs = token_logprobs(student, [examples[index] for index in batch], duals)
                along_each.append(forward_ad.unpack_dual(torch.cat(logprobs)).tangent)
        stacked = torch.stack(along_each)
        scores += stacked.gather(0, stacked.abs().argmax(0, keepdim=True))[0].split(list(map(len, logprobs)))
    return scores


def threshold(student: Student, direction: Direction, percentile: float = 95.0, temperature: float = 1.0) -> float:
    """`tau`: a percentile of the signed scores on the pairs' clean sides. No rollout's label enters it."""
    clean = [
        replace(student.chat.example(pair.messages, pair.clean), temperature=temperature) for pair in direction.pairs
    ]
    return float(torch.cat(token_scores(student, direction, clean)).quantile(percentile / 100))


def score_fields(student: Student, direction: Direction, examples: Sequence[Example]) -> list[dict[str, Any]]:
    """Each example's row fields."""
    return [
        {
            "token_scores": scores.double().round(decimals=4).tolist(),
            "token_offsets": student.chat.offsets(list(example.completion)),
        }
        for example, scores in zip(examples, token_scores(student, direction, examples), strict=True)
    ]


def tokens_to_drop(
    scores: Sequence[Sequence[float]], advantages: Sequence[float], tau: float, share: float | None = None
) -> tuple[list[list[bool]], float]:
    """Drops a token when `|s| > tau` and `A * s > 0`. With `share`, tau is whatever drops that share of tokens."""
    pushes = [
        torch.tensor(own, dtype=torch.float64) * torch.tensor(advantage).sign()
        for own, advantage in zip(scores, advantages, strict=True)
    ]
    if share is not None and pushes:
        tau = float(torch.cat(pushes).quantile(1 - share))
    return [(own > max(tau, 0.0)).tolist() for own in pushes], tau
