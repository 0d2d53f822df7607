"""The fast sampler: our own decoder over one cache that all rows share.

Dimensions: U nodes, K cache slots, H key-value heads, E head size, V vocabulary.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from projected_grpo.policy.decoder import Decoder, attend
from projected_grpo.policy.frozen import frozen_linear
from projected_grpo.policy.packing import pack
from projected_grpo.policy.policy import Policy
from projected_grpo.rollouts.sampling import Draws, Sampler


class DecoderSampler(Sampler):
    """Rows with the same prompt and tokens so far stand at one node of a tree, which is computed once."""

    def decode(self, prompts: Sequence[tuple[int, ...]], draws: Draws) -> None:
        decoding = SharedDecoding(self.policy, Decoder(self.policy.model, self.policy.bind(self.weights)), prompts)
        ready = dict(enumerate(decoding.prompt_nodes))  # each row's node, whose logits are known
        drafted: dict[tuple[int, int], int] = {}  # from a node and a token to the next node
        while ready:
            waiting: dict[int, tuple[int, int]] = {}
            while ready:
                steps = draws.choose(list(ready), decoding.logits[list(ready.values())])
                moves = {row: (ready[row], token) for row, token in steps.items() if row in draws.live}
                ready = {row: drafted[move] for row, move in moves.items() if move in drafted}
                waiting |= {row: move for row, move in moves.items() if move not in drafted}
            if waiting:
                ready, drafted = self._feed(decoding, draws, dict(sorted(waiting.items())))

    def _feed(
        self, decoding: "SharedDecoding", draws: Draws, waiting: dict[int, tuple[int, int]]
    ) -> tuple[dict[int, int], dict[tuple[int, int], int]]:
        """One pass over each waiting row's last token, and the tokens that are likely to follow it."""
        heads: dict[tuple[int, int], int] = {}
        drafted: dict[tuple[int, int], int] = {}
        parents, chains, nodes = [], [], 0
        for row, move in waiting.items():
            if move not in heads:
                draft = self.drafts.after(draws.samples[row].ids, draws.stop_ids)
                draft = draft[: self.sampling.max_new_tokens - len(draws.samples[row].ids) - 1]
                heads[move] = nodes
                drafted |= {(node, token): node + 1 for node, token in enumerate(draft, nodes)}
                parents.append(move[0])
                chains.append([move[1], *draft])
                nodes += 1 + len(draft)
        decoding.advance(parents, chains)
        return {row: heads[move] for row, move in waiting.items()}, drafted


class SharedDecoding:
    """One flat cache for all rows. A prompt stands in it once, and a mask says which slots each node sees."""

    def __init__(self, policy: Policy, decoder: Decoder, prompts: Sequence[tuple[int, ...]]) -> None:
        self.decoder, self.head = decoder, frozen_linear(policy.model.get_output_embeddings().weight)
        packed = pack(prompts, policy.model.device)
        hidden, self.cache = decoder.prefill(packed)  # keys and values [H, K, E] for each layer
        last, nodes = packed.tokens.new_tensor([path[-1] for path in packed.paths]).unique(return_inverse=True)
        self.prompt_nodes: list[int] = nodes.tolist()
        self.logits = self.head(hidden[last])  # [U, V]
        self.used, self.positions = len(packed.tokens), packed.positions[last]
        self.visible = (torch.arange(self.used, device=last.device) <= last[:, None]) & (last[:, None] < packed.ends)

    def advance(self, parents: list[int], chains: list[list[int]]) -> None:
        """Feeds each chain of tokens after its parent node. Those tokens, in order, become the new nodes."""
        tokens, parent, chain, depth = self.positions.new_tensor(
            [(token, parents[n], n, depth) for n, own in enumerate(chains) for depth, token in enumerate(own)]
        ).T  # [U] each
        nodes = len(tokens)
        self.visible, self.positions = self.visible[parent], self.positions[parent] + depth + 1
        if self.used + nodes > self.visible.shape[1]:
            self._make_room(nodes + 15 * len(chains))
        fresh, self.used = slice(self.used, self.used + nodes), self.used + nodes
        self.visible[:, fresh] = (chain[:, None] == chain) & (depth[:, None] >= depth)
        mask = self.decoder.mask(self.visible)

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            keys, values = self.cache[layer]
            keys[:, fresh], values[:, fresh] = k, v
            return attend(q, keys, values, mask)

        self.logits = self.head(self.decoder.hidden(tokens, self.positions, attention))

    def _make_room(self, slots: int) -> None:
        """Frees finished rows' slots and adds some. Growing seldom keeps shapes, and so CPU kernels, the same."""
        kept = self.visible.any(0).nonzero()[:, 0]
        self.used, spare = len(kept), slots + -(len(kept) + slots) % 64
        self.visible = F.pad(self.visible[:, kept], (0, spare))
        for layer, (keys, values) in enumerate(self.cache):
            self.cache[layer] = (F.pad(keys[:, kept], (0, 0, 0, spare)), F.pad(values[:, kept], (0, 0, 0, spare)))
