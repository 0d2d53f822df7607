"""The keys and values of the rows that are being sampled, and the decoding step that extends them.

The cache is made of blocks. A block holds one prompt, and then the tokens of its W rows in turn, so the prompt is kept
and read once for all of them. The step writes its slots in place, and its shapes follow from the numbers of blocks
and slots alone. So a GPU can replay it.

Dimensions: B blocks, W rows of a block, K its slots, N computed rows, H key-value heads, G query heads for each,
E head size, V vocabulary.
"""

from typing import NamedTuple

import torch
from einops import rearrange, repeat
from torch import Tensor
from torch.nn import functional as F

from projected_grpo.model.decoder import Decoder, fused_attend
from projected_grpo.model.frozen import frozen_linear
from projected_grpo.model.packing import Packed


class Live(NamedTuple):
    """Leaves finished rows out of a step, and computes rows with the same text once. W counts only the rows left."""

    columns: Tensor  # [B, W], the rows' places in their blocks
    chosen: Tensor  # [N], those of the B*W rows that are computed
    sources: Tensor  # [B*W], which of these stands in for each row


class Cache:
    def __init__(self, decoder: Decoder, head: Tensor, blocks: int, width: int) -> None:
        self.decoder, self.head, self.blocks, self.width, self.slots = decoder, frozen_linear(head), blocks, width, 0
        empty = head.new_zeros(blocks, decoder.kv_heads, 0, decoder.head_size)
        self.parts = [empty] * (2 * len(decoder.linears))  # keys, then values, of each layer: [B, H, K, E]

    def grow(self, slots: int) -> None:
        for index, part in enumerate(self.parts):  # one at a time, so that the cache is never held twice
            self.parts[index] = F.pad(part, (0, 0, 0, slots - self.slots))
        self.slots = slots

    def copy(self, sources: dict[int, int]) -> None:
        """Gives each of these blocks what its source held."""
        blocks, origins = torch.tensor([list(sources), list(sources.values())], device=self.parts[0].device)
        for part in self.parts:
            part.index_copy_(0, blocks, part.index_select(0, origins))

    def prefill(self, blocks: list[int], packed: Packed) -> None:
        """Puts each of the packed prompts into its block."""
        slots = [(block, *slot) for block, path in zip(blocks, packed.paths, strict=True) for slot in enumerate(path)]
        block, position, token = packed.tokens.new_tensor(slots).T
        computed = (each for layer in self.decoder.prefill(packed)[1] for each in layer)
        for part, new in zip(self.parts, computed, strict=True):
            part[block, :, position] = rearrange(new, "h n e -> n h e").index_select(0, token)

    def step(self, tokens: Tensor, starts: Tensor, ages: Tensor, live: Live | None = None) -> Tensor:
        """The next tokens [N] -> logits [N, V]. A second call with the same arguments changes nothing more.

        Each of the first B blocks has `starts` [B] tokens of prompt, and has taken `ages` [B] steps. Without `live`,
        all their rows are computed.
        """
        count, heads = len(starts), self.decoder.kv_heads
        blocks, columns, slots = (torch.arange(size, device=tokens.device) for size in (count, self.width, self.slots))
        columns, chosen, sources = live or (columns, None, None)
        newest = (starts + ages * self.width)[:, None] + columns  # [B, W]
        behind, width = newest[..., None] - slots, newest.shape[1]  # [B, W, K]
        visible = (slots < starts[:, None, None]) | ((behind >= 0) & (behind % self.width == 0))
        mask = repeat(self.decoder.additive(visible), "b w k -> (b h) (w g) k", h=heads, g=self.decoder.group)
        where = repeat(blocks, "b -> (b w)", w=width), slice(None), newest.flatten()

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.parts[2 * layer : 2 * layer + 2]
            keys[where], values[where] = _take(k, sources), _take(v, sources)
            q = rearrange(_take(q, sources), "(b w) h g e -> (b h) (w g) e", w=width)
            mixed = fused_attend(q, keys[:count].flatten(0, 1), values[:count].flatten(0, 1), mask)
            return _take(rearrange(mixed, "(b h) (w g) e -> (b w) (h g e)", w=width, h=heads), chosen)

        positions = _take(repeat(starts + ages, "b -> (b w)", w=width), chosen)
        return self.head(self.decoder.hidden(tokens, positions, attention))


def _take(x: Tensor, rows: Tensor | None) -> Tensor:
    return x if rows is None else x.index_select(0, rows)
