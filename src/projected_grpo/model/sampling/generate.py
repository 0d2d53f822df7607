"""transformers' `generate` as a sampler, for the architectures that our decoder does not cover.

Dimensions: B rows, T tokens, V vocabulary.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from projected_grpo.model.fallback import through
from projected_grpo.model.sampling.sampler import Draws, Sampler


class GenerateSampler(Sampler):
    def decode(self, prompts: Sequence[tuple[int, ...]], draws: Draws, rows_at_once: int) -> None:
        for first in range(0, len(prompts), rows_at_once):
            self._generate(dict(enumerate(prompts[first : first + rows_at_once], first)), draws)

    def _generate(self, prompts: dict[int, tuple[int, ...]], draws: Draws) -> None:
        model: Any = self.policy.model
        texts = [torch.tensor(prompt, device=model.device) for prompt in prompts.values()]
        tokens = pad_sequence(texts, batch_first=True, padding_value=-1, padding_side="left")  # [B, T]
        rows = tokens.new_tensor(list(prompts))[:, None]

        def force(ids: Any, logits: Any) -> Any:
            """[B, V] -> logits whose greedy choice is our draw."""
            drawn = draws.draw(rows, rows.new_full([len(rows)], ids.shape[1] - tokens.shape[1]), logits)
            draws.keep([[row] if row in draws.live else [] for row in prompts], [drawn])
            return torch.zeros_like(logits).scatter_(1, drawn.tokens, 1)

        def finished(ids: Any, *_: Any, **__: Any) -> Any:
            return torch.full((len(ids),), draws.live.isdisjoint(prompts), device=ids.device)

        # `generate` fills unset options, such as a repetition penalty, from the model's own config.
        own, model.generation_config = model.generation_config, GenerationConfig(pad_token_id=0)
        try:
            with through(model, self.policy.bind(self.weights)):
                model.generate(
                    tokens.clamp(min=0),
                    attention_mask=(tokens >= 0).long(),
                    max_new_tokens=self.sampling.max_new_tokens,
                    logits_processor=LogitsProcessorList([force]),
                    stopping_criteria=StoppingCriteriaList([finished]),
                )
        finally:
            model.generation_config = own
