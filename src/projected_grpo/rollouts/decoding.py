"""The fast sampler: our own decoder over one cache that all rows share.

Dimensions: B live rows, U distinct ones among them, K cache slots, H key-value heads, E head size, V vocabulary.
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
    def decode(self, prompts: Sequence[tuple[int, ...]], draws: Draws) -> None:
        decoding = SharedDecoding(self.policy, Decoder(self.policy.model, self.policy.bind(self.weights)), prompts)
        while True:
            tokens, keep = draws.choose(decoding.logits[decoding.path_of_row])
            if not draws.live:
                return
            decoding.advance(keep, tokens[keep])


class SharedDecoding:
    """One flat cache for all rows. A prompt stands in it once, and a mask says which slots each row sees.

    Rows that have had the same prompt and tokens so far are on one path, which is computed once.
    """

    def __init__(self, policy: Policy, decoder: Decoder, prompts: Sequence[tuple[int, ...]]) -> None:
        self.decoder, self.head = decoder, frozen_linear(policy.model.get_output_embeddings().weight)
        packed = pack(prompts, policy.model.device)
        hidden, self.cache = decoder.prefill(packed)  # keys and values [H, K, E] for each layer
        ends = torch.tensor([path[-1] for path in packed.paths], device=policy.model.device)
        last, self.path_of_row = ends.unique(return_inverse=True)  # [U], [B]
        self.logits = self.head(hidden[last])  # [U, V]
        self.used, self.positions = len(packed.tokens), packed.positions[last]
        self.visible = (torch.arange(self.used, device=last.device) <= last[:, None]) & (last[:, None] < packed.ends)

    def advance(self, keep: Tensor, tokens: Tensor) -> None:
        """Drops the rows not in `keep`, and feeds the others one token each."""
        vocabulary = self.logits.shape[1]
        paths, self.path_of_row = (self.path_of_row[keep] * vocabulary + tokens).unique(return_inverse=True)
        keep, tokens, rows = paths // vocabulary, paths % vocabulary, len(paths)
        self.visible, self.positions = self.visible[keep], self.positions[keep] + 1
        if self.used + rows > self.visible.shape[1]:
            self._make_room(16 * rows)
        fresh, self.used = slice(self.used, self.used + rows), self.used + rows
        self.visible[:, fresh] = torch.eye(rows, dtype=torch.bool, device=keep.device)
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
