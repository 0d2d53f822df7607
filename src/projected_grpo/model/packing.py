"""Many sequences as one unpadded row of tokens, in which a shared beginning stands once.

The row is a prefix tree in depth-first order. So a token's descendants follow it without a gap, and token `i`
attends to token `j` exactly when `j <= i < ends[j]`.

Dimensions: N packed tokens.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from projected_grpo.model.chat import Example


@dataclass(frozen=True)
class Packed:
    tokens: Tensor  # [N]
    positions: Tensor  # [N]
    ends: Tensor  # [N], one past each token's last descendant
    paths: list[list[int]]  # where each sequence's tokens lie

    def texts(self) -> list[tuple[int, ...]]:
        """For each token, its sequence up to itself."""
        texts: list[tuple[int, ...]] = [()]
        for token, position in zip(self.tokens.tolist(), self.positions.tolist(), strict=True):
            texts.append((*texts[-1][:position], token))
        return texts[1:]

    def blocks(self, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For each run of `size` queries: the keys that any of them sees [K], and which sees which [size, K]."""
        indices = torch.arange(len(self.tokens), device=self.tokens.device)
        for queries in indices.split(size):
            keys = indices[(indices <= queries[-1]) & (self.ends > queries[0])]
            yield keys, (keys <= queries[:, None]) & (queries[:, None] < self.ends[keys])


def pack(sequences: Sequence[tuple[int, ...]], device: torch.device, share: bool = True) -> Packed:
    """Without `share`, the sequences lie whole and in order."""
    tokens: list[int] = []
    positions: list[int] = []
    ends: list[int] = []
    paths: dict[int, list[int]] = {}
    previous = None
    for index in sorted(range(len(sequences)), key=sequences.__getitem__) if share else range(len(sequences)):
        sequence = sequences[index]
        inherited: list[int] = []
        if share and previous is not None:
            inherited = paths[previous][: _common(sequence, sequences[previous])]
        fresh = range(len(inherited), len(sequence))
        paths[index], previous = [*inherited, *range(len(tokens), len(tokens) + len(fresh))], index
        tokens += sequence[len(inherited) :]
        positions += fresh
        ends += [len(tokens)] * len(fresh)
        for ancestor in inherited:
            ends[ancestor] = len(tokens)
    columns = torch.tensor([tokens, positions, ends], device=device)
    return Packed(columns[0], columns[1], columns[2], [paths[index] for index in range(len(sequences))])


def micro_batches(
    examples: Sequence[Example], token_budget: int, share: bool = True, padded: bool = False
) -> list[list[int]]:
    """Runs of indices whose tokens, packed or `padded`, fit the budget. An example above it goes alone."""
    lengths = [len(example.prompt + example.completion) for example in examples]
    batches: list[list[int]] = []
    previous: tuple[int, ...] = ()
    used = 0
    for index, example in enumerate(examples):
        sequence = example.prompt + example.completion
        used += len(sequence) - (_common(sequence, previous) if share else 0)
        if padded and batches:
            used = (len(batches[-1]) + 1) * max(lengths[batches[-1][0] : index + 1])
        if not batches or used > token_budget:
            batches.append([])
            used = len(sequence)
        batches[-1].append(index)
        previous = sequence
    return batches


def _common(a: tuple[int, ...], b: tuple[int, ...]) -> int:
    """The length of the shared beginning."""
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
