"""Text to ids and back. Sampling, scoring and the pairs all render their prompts here."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer, PreTrainedModel

from projected_grpo.env.base import Messages, Rollout
from projected_grpo.errors import UserError
from projected_grpo.policy.models import loading
from projected_grpo.runs.records import Row


@dataclass(frozen=True)
class Example:
    """The ids of a prompt and its completion, and the temperature at which to score them."""

    prompt: tuple[int, ...]
    completion: tuple[int, ...]
    temperature: float = 1.0

    @classmethod
    def of(cls, row: "Row | Rollout", temperature: float = 1.0) -> "Example":
        assert row.prompt_ids and row.completion_ids
        return cls(tuple(row.prompt_ids), tuple(row.completion_ids), temperature)


class Chat:
    def __init__(self, tokenizer: Any, model: PreTrainedModel) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"{tokenizer.name_or_path}: has no chat template; pass an instruct model")
        self.tokenizer, self.vocabulary = tokenizer, model.config.get_text_config().vocab_size
        configured = model.generation_config.eos_token_id if model.generation_config else None
        stops = configured if isinstance(configured, list) else [configured]
        self.stop_ids: set[int] = {token for token in [*stops, tokenizer.eos_token_id] if token is not None}

    @classmethod
    def load(cls, source: str, model: PreTrainedModel) -> "Chat":
        with loading(source, "--model"):
            return cls(AutoTokenizer.from_pretrained(source), model)

    def identity(self) -> str:
        described = [sorted(self.tokenizer.get_vocab().items()), self.tokenizer.chat_template]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]

    def prompt(self, messages: Messages) -> tuple[int, ...]:
        try:
            text = self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError as error:
            raise UserError(
                f"{self.tokenizer.name_or_path}: its chat template refuses a prompt ({error});"
                " pass another --model, or --problems and --pairs whose turns it takes"
            ) from None
        return self._encode(text)

    def example(self, messages: Messages, completion: str, truncated: bool = False) -> Example:
        stop = () if truncated and completion else (self.tokenizer.eos_token_id,)
        return Example(self.prompt(messages), self._encode(completion) + stop)

    def text(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def offsets(self, ids: list[int]) -> list[tuple[int, int]]:
        """Each token's span in `text(ids)`. A token that ends inside a character has an empty one."""
        stream, spans, end = DecodeStream(skip_special_tokens=True), [], 0
        for token in ids:
            start, end = end, end + len(stream.step(self.tokenizer.backend_tokenizer, token) or "")
            spans.append((start, end))
        return spans

    def adopt(self, row: Row) -> bool:
        """Gives a stored row this tokenizer's ids. True if it had none, or another tokenizer's."""
        assert row.problem_messages is not None and row.completion is not None
        example = self.example(row.problem_messages, row.completion, bool(row.truncated))
        ids = row.completion_ids
        ours = bool(ids and min(ids) >= 0 and max(ids) < self.vocabulary and self.text(ids) == row.completion)
        ours = ours and row.prompt_ids in (None, list(example.prompt))
        if not ours:
            row.completion_ids, row.sampling_logprobs = list(example.completion), None
        row.prompt_ids, row.comp_len = list(example.prompt), len(row.completion_ids or ())
        return not ours

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))
