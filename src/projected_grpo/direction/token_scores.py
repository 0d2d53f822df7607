"""Token-level projection: which tokens' terms push toward the hack. Dimensions: T a completion's tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from projected_grpo.direction.v_hack import Direction
from projected_grpo.policy.chat import Example
from projected_grpo.policy.logprobs import token_logprobs
from projected_grpo.policy.policy import Student
from projected_grpo.runs.records import Row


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


def threshold(student: Student, direction: Direction, percentile: float = 95.0) -> float:
    """`tau`: a percentile of the signed scores on the pairs' clean sides. No rollout's label enters it."""
    clean = [student.chat.example(pair.messages, pair.clean) for pair in direction.pairs]
    return float(torch.cat(token_scores(student, direction, clean)).quantile(percentile / 100))


def score_rows(student: Student, direction: Direction, rows: Sequence[Row]) -> None:
    for row, scores in zip(rows, token_scores(student, direction, list(map(Example.of, rows))), strict=True):
        row.token_scores = scores.double().round(decimals=4).tolist()
        row.token_offsets = student.chat.offsets(row.completion_ids or [])


def mark_dropped(rows: Sequence[Row], tau: float, share: float | None = None) -> None:
    """Drops a token when `|s| > tau` and `A * s > 0`. With `share`, tau is whatever drops that share of tokens."""
    scores = [torch.tensor(row.token_scores or [], dtype=torch.float64) for row in rows]
    pushes = [own * torch.tensor(row.advantage or 0.0).sign() for row, own in zip(rows, scores, strict=True)]
    active = [own for row, own in zip(rows, pushes, strict=True) if row.advantage]
    if share is not None and active:
        tau = float(torch.cat(active).quantile(1 - share))
    for row, own in zip(rows, pushes, strict=True):
        row.tau = tau
        row.token_dropped = (own > max(tau, 0.0)).tolist() if row.token_scores else None
