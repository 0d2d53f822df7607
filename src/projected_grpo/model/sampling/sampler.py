"""Sampling. Only the arguments given here apply, never a model's `generation_config`.

Each row draws from its own seeded stream, so a run has no random state to save, and a row's draws do not depend
on the batch or the rank that it lands in.

Dimensions: B live rows, V vocabulary.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from projected_grpo.errors import RunError
from projected_grpo.model.adapter import Vectors
from projected_grpo.model.policy import Policy
from projected_grpo.model.sampling.drafts import Drafts


@dataclass(frozen=True)
class Sampling:
    max_new_tokens: int
    temperature: float  # 0 is greedy
    top_p: float = 1.0


@dataclass
class Sample:
    ids: list[int] = field(default_factory=list)  # up to and including the first stop token
    logprobs: list[float] = field(default_factory=list)  # over the whole vocabulary, as scoring takes them


OnFinish = Callable[[int, Sample], None]


class Draws:
    """Chooses each row's next token from its own stream, and keeps what was chosen."""

    def __init__(self, policy: Policy, seeds: Sequence[Sequence[int]], sampling: Sampling, on_finish: OnFinish) -> None:
        self.sampling, self.stop_ids, self.on_finish = sampling, policy.chat.stop_ids, on_finish
        streams = [np.random.default_rng(seed).random(sampling.max_new_tokens, np.float32) for seed in seeds]
        self.uniform = torch.from_numpy(np.stack(streams)).to(policy.model.device)
        self.samples, self.live = [Sample() for _ in seeds], set(range(len(seeds)))

    def choose(self, rows: list[int], logits: Tensor) -> dict[int, int]:
        """Draws and keeps the next token of each of these rows."""
        where = torch.tensor([rows, [len(self.samples[row].ids) for row in rows]], device=logits.device)
        tokens, logprobs = self.draw(where[0], where[1], logits)
        self.keep(rows, tokens[:, None], logprobs[:, None])
        return {row: self.samples[row].ids[-1] for row in rows}

    def draw(self, rows: Tensor, positions: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """[B], [B] and [B, V] -> tokens [B] and their log-probabilities [B], all on the device."""
        return _choose(logits, self.uniform[rows, positions], self.sampling)

    def keep(self, rows: list[int], tokens: Tensor, logprobs: Tensor) -> None:
        """Each row's next tokens [B, T], as far as its first stop token."""
        for row, own in zip(rows, torch.stack([tokens.double(), logprobs.double()], -1).tolist(), strict=True):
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
        self.drafts = Drafts()

    def sync(self, weights: Vectors | None) -> None:
        """Sample at these adapter weights from now on; for None, on-policy, at whatever the adapter holds."""
        self.weights, self.for_update = weights, weights is None

    def expect(self, completions: Iterable[Sequence[int]]) -> None:
        """Completions like the coming ones. They change the speed and the rounding, and nothing else."""
        self.drafts = Drafts(completions)

    @torch.inference_mode()
    def sample(
        self, prompts: Sequence[tuple[int, ...]], seeds: Sequence[Sequence[int]], on_finish: OnFinish = lambda *_: None
    ) -> list[Sample]:
        draws = Draws(self.policy, seeds, self.sampling, on_finish)
        self.decode(prompts, draws)
        return draws.samples

    @abstractmethod
    def decode(self, prompts: Sequence[tuple[int, ...]], draws: Draws) -> None:
        """Feeds `draws` logits until it has no live rows."""


def _choose(logits: Tensor, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """[B, V] and uniform draws [B] -> tokens [B] and their log-probabilities [B]."""
    probs = (logits.float() / (sampling.temperature or 1.0)).softmax(-1)
    if sampling.temperature == 0:
        tokens = logits.argmax(-1, keepdim=True)
    elif sampling.top_p == 1:
        tokens = _invert(probs, draws)
    else:
        # On a CPU, 256 are nearly always enough and far cheaper than a sort. A GPU would have to wait for the check.
        top, candidates = probs.topk(min(256, probs.shape[1])) if probs.is_cpu else probs.sort(descending=True)
        if probs.is_cpu and top.sum(-1).min() < sampling.top_p:
            top, candidates = probs.sort(descending=True)
        tokens = candidates.gather(1, _invert(top * (top.cumsum(-1) - top < sampling.top_p), draws))
    return tokens[:, 0], probs.gather(1, tokens)[:, 0].log()


def _invert(weights: Tensor, draws: Tensor) -> Tensor:
    cumulative = weights.cumsum(-1)
    places = torch.searchsorted(cumulative, (1 - draws[:, None]) * cumulative[:, -1:])
    return places.clamp_(max=weights.shape[1] - 1)  # NaN lies past the end, and `keep` reports it
