"""The keys and values of a batch of rollouts that is being sampled.

Up to eight rows with one prompt form a block, with one copy of that prompt's slots. A mask says which of its block's
slots each node sees. So rows can share a beginning, and yet attention costs the same for each row of any batch.

Dimensions: U nodes, B blocks, W a block's nodes with padding, K its slots, H key-value heads, G query heads for each,
E head size, V vocabulary.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from projected_grpo.model.decoder import Decoder
from projected_grpo.model.frozen import frozen_linear
from projected_grpo.model.packing import pack
from projected_grpo.model.policy import Policy

BLOCK_ROWS = 8
PASSES_BETWEEN_COPIES = 16


@dataclass(frozen=True)
class Layout:
    """Where the nodes of one pass stand."""

    blocks: Tensor  # [U]
    columns: Tensor  # [U], within the block
    members: Tensor  # [B, W]; node 0 fills the gaps, and what it computes there is never read
    among_themselves: Tensor  # [U, W]


class SharedDecoding:
    def __init__(self, policy: Policy, decoder: Decoder, prompts: Sequence[tuple[int, ...]]) -> None:
        self.decoder, self.head = decoder, frozen_linear(policy.model.get_output_embeddings().weight)
        seen, numbers = Counter[tuple[int, ...]](), dict[tuple[tuple[int, ...], int], int]()
        self.prompt_nodes: list[int] = []
        for prompt in prompts:
            self.prompt_nodes.append(numbers.setdefault((prompt, seen[prompt] // BLOCK_ROWS), len(numbers)))
            seen[prompt] += 1
        packed = pack([prompt for prompt, _ in numbers], policy.model.device)
        hidden, self.cache = decoder.prefill(packed)
        slots = pad_sequence(list(map(packed.tokens.new_tensor, packed.paths)), batch_first=True, padding_value=-1)
        for layer, both in enumerate(self.cache):
            keys, values = (rearrange(part[:, slots], "h b k e -> b h k e") for part in both)
            self.cache[layer] = keys, values
        last = packed.tokens.new_tensor([path[-1] for path in packed.paths])
        self.logits, self.positions, self.visible = self.head(hidden[last]), packed.positions[last], slots >= 0
        self.blocks, self.used = list(range(len(numbers))), slots.shape[1]  # each node's block; the slots in use
        self.prompt_paths, self.computed = packed.paths, len(packed.tokens)  # the tokens of all passes so far

    def branch(self, parents: list[int], lengths: list[int], passes: int = 1) -> Layout:
        """Makes a chain of new nodes after each parent, with room for `passes` calls of `feed`."""
        self.visible, blocks = self.visible[parents], [self.blocks[parent] for parent in parents]
        widths, rows = Counter[int](), []
        for block, length in zip(blocks, lengths, strict=True):
            widths[block] += length
        width = max(widths.values())
        if self.used + passes * width > self.visible.shape[1]:
            blocks = self._make_room(blocks, passes * width + PASSES_BETWEEN_COPIES * max(Counter(blocks).values()))
        widths.clear()
        for chain, (block, length) in enumerate(zip(blocks, lengths, strict=True)):
            rows += [(chain, parents[chain], depth, block, widths[block] + depth) for depth in range(length)]
            widths[block] += length
        chains, parent, depths, own_blocks, columns = self.positions.new_tensor(rows).T
        self.visible, self.positions = self.visible[chains], self.positions[parent] + depths
        self.blocks = [row[3] for row in rows]
        members = chains.new_zeros(len(self.cache[0][0]), width)
        members[own_blocks, columns] = torch.arange(len(rows), device=members.device)
        back = columns[:, None] - torch.arange(width, device=members.device)
        return Layout(own_blocks, columns, members, (back >= 0) & (back <= depths[:, None]))

    def feed(self, tokens: Tensor, layout: Layout) -> None:
        """Gives each node its token [U]. Fed again, chains of one go on where they are, with no wait by the host."""
        (count, width), heads = layout.members.shape, self.decoder.kv_heads
        fresh, self.used = slice(self.used, self.used + width), self.used + width
        self.visible[:, fresh], self.positions = layout.among_themselves, self.positions + 1
        mask = rearrange(self.decoder.mask(self.visible[layout.members.flatten()]), "(b wg) k -> b 1 wg k", b=count)
        # Node-major rows of one head each, so that a single lookup moves a tensor into blocks, and another back.
        each_head = torch.arange(heads, device=tokens.device)[:, None]
        into = (layout.members[:, None] * heads + each_head).flatten()  # [B*H*W]
        back = ((layout.blocks * heads + each_head) * width + layout.columns).T.flatten()  # [U*H]

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.cache[layer]
            parts = (rearrange(part, "u (h g) e -> (u h) g e", h=heads) for part in (q, k, v))
            q, keys[:, :, fresh], values[:, :, fresh] = (
                rearrange(part.index_select(0, into), "(b h w) g e -> b h (w g) e", b=count, h=heads) for part in parts
            )
            mixed = F.scaled_dot_product_attention(q, keys, values, mask, scale=1.0)  # [B, H, W*G, E]
            mixed = rearrange(mixed, "b h (w g) e -> (b h w) g e", w=width).index_select(0, back)
            return rearrange(mixed, "(u h) g e -> u (h g e)", h=heads)

        self.logits = self.head(self.decoder.hidden(tokens, self.positions, attention))
        self.computed += len(tokens)

    def _make_room(self, blocks: list[int], slots: int) -> list[int]:
        """Frees finished rows' slots and adds some. Growing seldom keeps shapes, and so kernels, the same."""
        live = {block: number for number, block in enumerate(sorted(set(blocks)))}
        blocks = [live[block] for block in blocks]
        own, kept = self.positions.new_tensor(blocks), self.positions.new_tensor(list(live))
        viewers = own.new_zeros(len(live), self.visible.shape[1]).index_add_(0, own, self.visible.long())  # [B, K]
        self.used = int(viewers.count_nonzero(1).max())
        order = (viewers == 0).byte().argsort(dim=1, stable=True)[:, : self.used]
        spare = slots + -(self.used + slots) % 16
        self.visible = F.pad(self.visible.gather(1, order[own]), (0, spare))
        heads = torch.arange(self.decoder.kv_heads, device=own.device)
        where = kept[:, None, None], heads[:, None], F.pad(order, (0, spare))[:, None]  # spare slots are masked
        for layer, (keys, values) in enumerate(self.cache):
            self.cache[layer] = keys[where], values[where]
        return blocks
