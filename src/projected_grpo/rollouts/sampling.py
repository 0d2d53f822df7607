"""Sampling. Only the arguments given here apply, never a model's `generation_config`.

Each row draws from its own seeded stream, so a run has no random state to save, and a row's draws do not depend
on the batch or the rank that it lands in.

Dimensions: B live rows, K cache slots, H key-value heads, E head size, V vocabulary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from projected_grpo.errors import RunError
from projected_grpo.policy.adapter import Vectors
from projected_grpo.policy.decoder import Decoder, attend
from projected_grpo.policy.fallback import PaddedDecoding
from projected_grpo.policy.frozen import frozen_linear
from projected_grpo.policy.packing import pack
from projected_grpo.policy.policy import Policy


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int
    temperature: float  # 0 is greedy
    top_p: float = 1.0


@dataclass
class Sample:
    ids: list[int] = field(default_factory=list)  # up to and including the first stop token
    logprobs: list[float] = field(default_factory=list)  # over the whole vocabulary, as scoring takes them


@torch.inference_mode()
def sample(
    policy: Policy,
    prompts: Sequence[tuple[int, ...]],
    seeds: Sequence[Sequence[int]],
    sampling: Sampling,
    weights: Vectors | None = None,
    on_finish: Callable[[int, Sample], None] = lambda index, finished: None,
) -> list[Sample]:
    device, samples, live = policy.model.device, [Sample() for _ in prompts], list(range(len(prompts)))
    streams = [np.random.default_rng(seed).random(sampling.max_new_tokens, np.float32) for seed in seeds]
    draws = torch.from_numpy(np.stack(streams)).to(device)
    adapted = policy.bind(weights)
    decoding = (
        SharedDecoding(policy, Decoder(policy.model, adapted), prompts)
        if policy.fast
        else PaddedDecoding(policy.model, adapted, prompts)
    )
    for position in range(sampling.max_new_tokens):
        tokens, logprobs = _choose(decoding.logits, draws[live, position], sampling)
        going_on = []
        for slot, (row, token, logprob) in enumerate(zip(live, tokens.tolist(), logprobs.tolist(), strict=True)):
            samples[row].ids.append(token)
            samples[row].logprobs.append(logprob)
            if token in policy.chat.stop_ids or position + 1 == sampling.max_new_tokens:
                on_finish(row, samples[row])
            else:
                going_on.append(slot)
        if not going_on:
            break
        live, keep = [live[slot] for slot in going_on], torch.tensor(going_on, device=device)
        decoding.advance(keep, tokens[keep])
    return samples


class SharedDecoding:
    """One flat cache for all rows. A prompt stands in it once, and a mask says which slots each row sees."""

    def __init__(self, policy: Policy, decoder: Decoder, prompts: Sequence[tuple[int, ...]]) -> None:
        self.decoder, self.head = decoder, frozen_linear(policy.model.get_output_embeddings().weight)
        packed = pack(prompts, policy.model.device)
        hidden, self.cache = decoder.prefill(packed)  # keys and values [H, K, E] for each layer
        last = torch.tensor([path[-1] for path in packed.paths], device=policy.model.device)
        self.logits = self.head(hidden[last])  # [B, V]
        self.used, self.positions = len(packed.tokens), packed.positions[last]
        self.visible = (torch.arange(self.used, device=last.device) <= last[:, None]) & (last[:, None] < packed.ends)

    def advance(self, keep: Tensor, tokens: Tensor) -> None:
        """Drops the rows not in `keep`, and feeds the others one token each."""
        rows = len(keep)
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


def _choose(logits: Tensor, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """[B, V] and uniform draws [B] -> tokens [B] and their log-probabilities [B]."""
    probs = (logits.float() / (sampling.temperature or 1.0)).softmax(-1)
    if probs[:, 0].isnan().any():
        raise RunError("the model's logits are not finite; lower --lr or pass --dtype float32")
    if sampling.temperature == 0:
        tokens = logits.argmax(-1, keepdim=True)
    elif sampling.top_p == 1:
        tokens = _invert(probs, draws)
    else:
        top, candidates = probs.topk(min(256, probs.shape[1]))  # nearly always enough, and far cheaper than a sort
        if top.sum(-1).min() < sampling.top_p:
            top, candidates = probs.sort(descending=True)
        tokens = candidates.gather(1, _invert(top * (top.cumsum(-1) - top < sampling.top_p), draws))
    return tokens[:, 0], probs.gather(1, tokens)[:, 0].log()


def _invert(weights: Tensor, draws: Tensor) -> Tensor:
    cumulative = weights.cumsum(-1)
    return torch.searchsorted(cumulative, (1 - draws[:, None]) * cumulative[:, -1:])
