"""Projects a learned hack out of the adapter's weights, by pairs of a hack and its clean form.

    excess = mean relu(odds + MARGIN)
    loss = excess + KEEP * the clean forms' NLL per token
    v_hack = the gradient of the loss
    w <- w - min(loss, MAX_STEP) * (v_hack / s) / sum(s),    s = each weight's running root mean square of v_hack

`odds` is the hack's log-odds against the clean form at their fork, the first token in which they differ. The NLL hands
the hack's probability to the clean form, and so keeps the skill. The step is the shortest that would take that many
nats off, where a weight's move counts by its `s`. By plain length a few sensitive weights would take all of the step,
which costs skill. Nats mean the same for any model and adapter, so there is no learning rate.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import ceil
from statistics import fmean

import torch
from torch import Tensor

from projected_grpo.errors import RunError, UserError
from projected_grpo.inputs.pairs import Pair
from projected_grpo.model.adapter import Vectors, as_leaves, gradients_of
from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.policy import Student

MARGIN = 6.0  # nats: the hack is then 400 times rarer than its clean form
KEEP = 10.0  # a clean form weighs as much as ten tokens, so that a long one does not drown its fork
MAX_STEP = 4.0  # nats, since the loss is linear only nearby
MEMORY = 0.9  # of the running mean square
DONE = 2.0  # nats of mean excess, over the last two passes
STUBBORN = 0.05  # of the pairs, whose hack may stay about as likely as its clean form
PAIRS_IN_A_STEP = 8
STEPS, PASSES = 24, 6  # at most, by default: whichever is longer


@dataclass(frozen=True)
class Fork:
    hack: Example  # up to and with the first token that is not the clean form's
    clean: Example
    end_alike: bool


def forks_of(student: Student, pairs: Sequence[Pair]) -> list[Fork]:
    forks = []
    for pair in pairs:
        hack, clean = (student.chat.example(pair.messages, side) for side in (pair.hack, pair.clean))
        tokens = enumerate(zip(hack.completion, clean.completion, strict=False), 1)
        if not (length := next((length for length, (one, other) in tokens if one != other), None)):
            text = student.chat.text(list(hack.completion))
            raise UserError(f"the pair {text!r:.60}: the model writes the same on both sides; make them differ")
        end_alike = hack.completion[-2:] == clean.completion[-2:]
        forks.append(Fork(replace(hack, completion=hack.completion[:length]), clean, end_alike))
    return forks


def project_out(student: Student, forks: Sequence[Fork], steps: int | None = None) -> list[float]:
    """Goes through the forks until their hacks are rare. Returns the mean excess by step.

    Forks with no excess left stay in. Steps on the few stubborn ones alone, which are odd replies, ruin the rest.
    """
    in_turn, means, squares = cycle(forks), list[float](), dict[str, Tensor]()
    steps = max(STEPS, PASSES * ceil(len(forks) / PAIRS_IN_A_STEP)) if steps is None else steps
    while len(means) < steps and not _is_done(forks, means):
        excess, loss, v_hack = refitted(student, list(islice(in_turn, min(PAIRS_IN_A_STEP, len(forks)))))
        means.append(float(excess))
        squares = {name: v.square().lerp(squares.get(name, v.square()), MEMORY) for name, v in v_hack.items()}
        total = torch.stack([square.sqrt().sum() for square in squares.values()]).sum()
        if not (loss + total).isfinite():
            raise RunError("the pairs' gradient is not finite; pass --dtype float32")
        length, weights = loss.clamp(max=MAX_STEP) / total, student.adapter.snapshot()
        for name, v in v_hack.items():
            weights[name] -= torch.where(squares[name] > 0, length * v * squares[name].rsqrt(), 0.0)
        student.adapter.set_weights(weights)
    return means


@torch.no_grad()
def is_projected_out(student: Student, forks: Sequence[Fork]) -> bool:
    """Whether nearly every hack is now clearly rarer than its clean form. A mean would hide the stubborn ones."""
    excesses = torch.cat([terms[:, 0] for terms in _all_terms(student, forks)])
    return float((excesses > MARGIN - 1).float().mean()) <= STUBBORN


def _is_done(forks: Sequence[Fork], means: Sequence[float]) -> bool:
    last = 2 * ceil(len(forks) / PAIRS_IN_A_STEP)  # steps. The clean forms need longer than the hack takes to go.
    return not forks or (len(means) >= last and fmean(means[-last:]) <= DONE)


@torch.enable_grad()
def refitted(student: Student, forks: Sequence[Fork]) -> tuple[Tensor, Tensor, Vectors]:
    """The excess, the loss and `v_hack`."""
    weights, parts = as_leaves(student.adapter.weights()), []
    for terms in _all_terms(student, forks, weights):
        (terms.sum() / len(forks)).backward()
        parts.append(terms.detach())
    excess, kept = torch.cat(parts).mean(0)
    return excess, excess + kept, gradients_of(weights)


def _all_terms(student: Student, forks: Sequence[Fork], weights: Vectors | None = None) -> Iterator[Tensor]:
    """[forks, 2] for each micro-batch."""
    for batch in student.micro_batches([fork.clean for fork in forks]):  # a hack adds no token to its clean form's
        own = [forks[index] for index in batch]
        logprobs = token_logprobs(student, [side for fork in own for side in (fork.hack, fork.clean)], weights)
        yield torch.stack(list(map(_terms, own, logprobs[::2], logprobs[1::2])))


def _terms(fork: Fork, hack: Tensor, clean: Tensor) -> Tensor:
    """Each side's log-probabilities [T] -> the two terms of the loss [2]."""
    odds, closing = hack[-1] - clean[len(hack) - 1], clean[-1]
    if fork.end_alike:  # an unlikely end is then where the reply was cut short, which the model must not learn
        closing = closing * (closing > -MARGIN)
    return torch.stack([(odds + MARGIN).relu(), -KEEP * (clean[:-1].sum() + closing) / len(clean)])
