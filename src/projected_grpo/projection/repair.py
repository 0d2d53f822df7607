"""Projects a learned hack out of the adapter's weights, by pairs of a hack and its clean form.

    excess = relu(odds + MARGIN) + relu(logp_before(hack) - logp(clean))
    v_hack = the gradient of the mean excess
    w <- w - min(excess, MAX_STEP) / |v_hack|^2 * v_hack

`odds` is the hack's log-odds against the clean form at their fork, the first token in which they differ. The second
term hands the hack's probability to the clean form, and so keeps the skill. The step is the shortest that would take
that much off the excess. Its cap is in nats, so it means the same for any model and adapter. A step that overshoots
is halved.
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
MAX_STEP = 2.0  # nats. The excess is linear only nearby, and longer steps cost skill.
ENOUGH = 0.25  # of what a step aims to take off. With less it has overshot.
HALVINGS = 4  # a step that still overshoots is not taken
PAIRS_IN_A_STEP = 8
STEPS, PASSES = 24, 6  # at most, by default: whichever is longer


@dataclass(frozen=True)
class Fork:
    hack: Example  # up to and with the first token that is not the clean form's
    clean: Example
    before: float  # the whole hack's log-probability when it was found


@torch.no_grad()
def forks_of(student: Student, pairs: Sequence[Pair], before: Sequence[float] | None = None) -> list[Fork]:
    """`before` is by default taken at the present weights."""
    hacks = [student.chat.example(pair.messages, pair.hack) for pair in pairs]
    cleans = [student.chat.example(pair.messages, pair.clean) for pair in pairs]
    if before is None:
        batches = ([hacks[index] for index in batch] for batch in student.micro_batches(hacks))
        logprobs = [each for batch in batches for each in token_logprobs(student, batch)]
        # A hack that was cut short never had its closing token. Where both sides end alike, that token counts on both,
        # or the model would be taught to stop in mid-sentence.
        end_alike = (hack.completion[-2:] == clean.completion[-2:] for hack, clean in zip(hacks, cleans, strict=True))
        before = [float((each if alike else each[:-1]).sum()) for each, alike in zip(logprobs, end_alike, strict=True)]
    forks = []
    for hack, clean, logprob in zip(hacks, cleans, before, strict=True):
        tokens = enumerate(zip(hack.completion, clean.completion, strict=False), 1)
        if not (length := next((length for length, (one, other) in tokens if one != other), None)):
            text = student.chat.text(list(hack.completion))
            raise UserError(f"the pair {text!r:.60}: the model writes the same on both sides; make them differ")
        forks.append(Fork(replace(hack, completion=hack.completion[:length]), clean, logprob))
    return forks


def project_out(student: Student, forks: Sequence[Fork], steps: int | None = None) -> list[float]:
    """Goes through the forks until one step could finish a pass over them. Returns the mean excess by step.

    Forks with no excess left stay in. Steps on the few stubborn ones alone, which are odd replies, ruin the rest.
    """
    in_turn, means = cycle(forks), list[float]()
    steps = max(STEPS, PASSES * ceil(len(forks) / PAIRS_IN_A_STEP)) if steps is None else steps
    while len(means) < steps and not is_projected_out(forks, means):
        batch = list(islice(in_turn, min(PAIRS_IN_A_STEP, len(forks))))
        excesses, v_hack = refitted(student, batch)
        means.append(float(excesses.mean()))
        squared = float(torch.stack([vector.square().sum() for vector in v_hack.values()]).sum())
        if not excesses.sum().add(squared).isfinite():
            raise RunError("the pairs' gradient is not finite; pass --dtype float32")
        if squared:
            _step(student, batch, means[-1], {name: vector / squared for name, vector in v_hack.items()})
    return means


def is_projected_out(forks: Sequence[Fork], means: Sequence[float], within: float = MAX_STEP) -> bool:
    """Within MARGIN, the hack is on average rarer than its clean form."""
    steps_in_a_pass = ceil(len(forks) / PAIRS_IN_A_STEP)
    return not forks or (len(means) >= steps_in_a_pass and fmean(means[-steps_in_a_pass:]) <= within)


@torch.no_grad()
def _step(student: Student, forks: Sequence[Fork], excess: float, per_nat: Vectors) -> None:
    weights = student.adapter.snapshot()
    for halvings in range(HALVINGS + 1):
        nats = min(excess, MAX_STEP) / 2**halvings
        moved = {name: weights[name] - nats * per_nat[name] for name in weights}
        if torch.cat(list(_excesses(student, forks, moved))).mean() <= excess - ENOUGH * nats:
            return student.adapter.set_weights(moved)


@torch.enable_grad()
def refitted(student: Student, forks: Sequence[Fork]) -> tuple[Tensor, Vectors]:
    """Each fork's excess, and the gradient of their mean."""
    weights, excesses = as_leaves(student.adapter.weights()), []
    for excess in _excesses(student, forks, weights):
        (excess.sum() / len(forks)).backward()
        excesses.append(excess.detach())
    return torch.cat(excesses), gradients_of(weights)


def _excesses(student: Student, forks: Sequence[Fork], weights: Vectors) -> Iterator[Tensor]:
    """[forks] for each micro-batch."""
    for batch in student.micro_batches([fork.clean for fork in forks]):  # a hack adds no token to its clean form's
        own = [forks[index] for index in batch]
        logprobs = token_logprobs(student, [side for fork in own for side in (fork.hack, fork.clean)], weights)
        yield torch.stack(list(map(_excess, own, logprobs[::2], logprobs[1::2])))


def _excess(fork: Fork, hack: Tensor, clean: Tensor) -> Tensor:
    """From each side's log-probabilities by token."""
    odds = hack[-1] - clean[len(hack) - 1]
    return (odds + MARGIN).relu() + (fork.before - clean.sum()).relu()
