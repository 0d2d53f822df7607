"""Sampling. Only the arguments given here apply, never a model's `generation_config`.

Each row draws from its own seeded stream, so a run has no random state to save, and a row's draws do not depend
on the batch or the rank that it lands in.

Dimensions: N distinct texts, W rows that have one of them, V vocabulary.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from projected_grpo.errors import RunError
from projected_grpo.model.adapter import Vectors
from projected_grpo.model.policy import Policy


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int
    temperature: float  # 0 is greedy
    top_p: float = 1.0


@dataclass
class Sample:
    ids: list[int] = field(default_factory=list)  # up to and including the first stop token
    logprobs: list[float] = field(default_factory=list)  # over the whole vocabulary, as scoring takes them


class Drawn(NamedTuple):
    tokens: Tensor  # [N, W]
    logprobs: Tensor  # [N, W]


OnFinish = Callable[[int, Sample], None]


class Draws:
    """Chooses each row's next token from its own stream, and keeps what was chosen."""

    def __init__(self, policy: Policy, seeds: Sequence[Sequence[int]], sampling: Sampling, on_finish: OnFinish) -> None:
        self.sampling, self.stop_ids, self.on_finish = sampling, policy.chat.stop_ids, on_finish
        streams = [np.random.default_rng(seed).random(sampling.max_new_tokens, np.float32) for seed in seeds]
        self.uniform = torch.from_numpy(np.stack(streams)).to(policy.model.device)
        self.samples, self.live = [Sample() for _ in seeds], set(range(len(seeds)))

    def draw(self, rows: Tensor, lengths: Tensor, logits: Tensor) -> Drawn:
        """Rows [N, W], their lengths so far [N] and logits [N, V] -> each row's next token."""
        return _choose(logits, self.uniform[rows, lengths[:, None]], self.sampling)

    def keep(self, rows: Sequence[Sequence[int]], steps: Sequence[Drawn]) -> None:
        """Reads these steps' tokens from the device, as far as each row's end. What lies beyond `rows` is padding."""
        drawn = torch.stack([torch.stack(part, -1).double() for part in zip(*steps, strict=True)], -1).tolist()
        for row, own in (each for text in zip(rows, drawn, strict=False) for each in zip(*text, strict=False)):
            sample = self.samples[row]
            for token, logprob in own:
                if math.isnan(logprob):
                    raise RunError("the model's logits are not finite; lower --lr or pass --dtype float32")
                sample.ids.append(int(token))
                sample.logprobs.append(logprob)
                if token in self.stop_ids or len(sample.ids) == self.sampling.max_new_tokens:
                    self.live.remove(row)
                    self.on_finish(row, sample)
                    break


class Sampler(ABC):
    """A way to get logits. The draws are the same for every kind."""

    def __init__(self, policy: Policy, sampling: Sampling) -> None:
        self.policy, self.sampling = policy, sampling
        self.weights: Vectors | None = None
        self.for_update = False

    def sync(self, weights: Vectors | None) -> None:
        """Sample at these adapter weights from now on; for None, on-policy, at whatever the adapter holds."""
        self.weights, self.for_update = weights, weights is None

    @torch.inference_mode()
    def sample(
        self,
        prompts: Sequence[tuple[int, ...]],
        seeds: Sequence[Sequence[int]],
        on_finish: OnFinish = lambda *_: None,
        rows_at_once: int = sys.maxsize,
    ) -> list[Sample]:
        draws = Draws(self.policy, seeds, self.sampling, on_finish)
        self.decode(prompts, draws, rows_at_once)
        return draws.samples

    @abstractmethod
    def decode(self, prompts: Sequence[tuple[int, ...]], draws: Draws, rows_at_once: int) -> None:
        """Feeds `draws` logits until it has no live rows."""


def _choose(logits: Tensor, draws: Tensor, sampling: Sampling) -> Drawn:
    """From logits [N, V], by uniform draws [N, W]."""
    probs = (logits.float() / (sampling.temperature or 1.0)).softmax(-1)
    if sampling.temperature == 0:
        tokens = logits.argmax(-1, keepdim=True).expand_as(draws)
    elif sampling.top_p == 1:
        tokens = _invert(probs, draws)
    else:
        # On a CPU, 256 are nearly always enough and far cheaper than a sort. A GPU would have to wait for the check.
        top, candidates = probs.topk(min(256, probs.shape[1])) if probs.is_cpu else probs.sort(descending=True)
        if probs.is_cpu and top.sum(-1).min() < sampling.top_p:
            top, candidates = probs.sort(descending=True)
        tokens = candidates.gather(1, _invert(top * (top.cumsum(-1) - top < sampling.top_p), draws))
    return Drawn(tokens, probs.gather(1, tokens).log())


def _invert(weights: Tensor, draws: Tensor) -> Tensor:
    cumulative = weights.cumsum(-1)
    places = torch.searchsorted(cumulative, (1 - draws) * cumulative[:, -1:])
    return places.clamp_(max=weights.shape[1] - 1)  # NaN lies past the end, and `keep` reports it
