"""Text to ids and back. Sampling, scoring and the pairs all render their prompts here."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer, PreTrainedModel

from projected_grpo.errors import UserError
from projected_grpo.inputs.turns import (
    Messages,
    has_media,
    is_the_models,
    name_and_arguments,
    text_turns,
    tool_calls,
    transcript,
    turn_text,
    unwrapped,
)
from projected_grpo.model.models import loading
from projected_grpo.records import Row
from projected_grpo.terminal import notice_once

# Some templates write the date into each prompt, which would then differ when a run is resumed.
TODAY = datetime(2024, 7, 26)  # the date that Llama 3's template falls back on
_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
TEMPLATE_TOKENS = 512  # more than a template adds


@dataclass(frozen=True)
class Example:
    """The ids of a prompt and its completion, and the temperature at which to score them."""

    prompt: tuple[int, ...]
    completion: tuple[int, ...]
    temperature: float = 1.0

    @classmethod
    def of(cls, row: Any, temperature: float = 1.0) -> "Example":
        """From a stored row or a rollout."""
        assert row.prompt_ids and row.completion_ids
        return cls(tuple(row.prompt_ids), tuple(row.completion_ids), temperature)


class Chat:
    def __init__(self, tokenizer: Any, model: PreTrainedModel) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"{tokenizer.name_or_path}: has no chat template; pass an instruct model")
        config = model.config.get_text_config()
        self.tokenizer, self.vocabulary, self.context = tokenizer, config.vocab_size, _context(config)
        configured = model.generation_config.eos_token_id if model.generation_config else None
        stops = configured if isinstance(configured, list) else [configured]
        self.end_of_turn = self._end_of_turn()
        self.is_raw = False  # whether a prompt of one turn skips the template, as a text prompt does in TRL
        self.stop_ids: set[int] = {*stops, tokenizer.eos_token_id, self.end_of_turn} - {None}

    @classmethod
    def load(cls, source: str, model: PreTrainedModel) -> "Chat":
        with loading(source, "--model"):
            return cls(AutoTokenizer.from_pretrained(source), model)

    def keep_template(self, stored: Any) -> None:
        if stored and stored != self.tokenizer.chat_template:
            notice_once(f"{self.tokenizer.name_or_path}: has another chat template now; the run keeps its own.")
            self.tokenizer.chat_template = stored

    def identity(self) -> str:
        described = [sorted(self.tokenizer.get_vocab().items()), self.tokenizer.chat_template]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]

    def prompt(self, messages: Messages) -> tuple[int, ...]:
        if self.is_raw and len(messages) == 1:
            return self._encode(turn_text(messages[0]), add_special_tokens=True)
        name = self.tokenizer.name_or_path
        try:
            if any(map(has_media, messages)):
                raise ValueError("holds an image or another file, and this trainer reads only text; leave it out")
            messages = self._as_template_takes(unwrapped(messages))
        except ValueError as error:
            raise UserError(f"the prompt {turn_text(messages[0])!r:.60} {error}") from None
        try:
            return self._encode(self._render(messages, add_generation_prompt=True))
        except TemplateError as error:
            if [turn["role"] for turn in messages[:2]] != ["system", "user"]:
                raise UserError(
                    f"{name}: its chat template refuses a prompt ({error});"
                    " pass another --model, or --problems and --pairs whose turns it takes"
                ) from None
        system, user, *later = messages
        ids = self.prompt([{"role": "user", "content": f"{system['content']}\n\n{user['content']}"}, *later])
        notice_once(f"{name}: its chat template refuses a system turn, so that text opens the user's turn.")
        return ids

    def example(self, messages: Messages, completion: str | Messages, truncated: bool = False) -> Example:
        """Of a completion in turns, it takes the model's own: nothing is learned from a tool's reply."""
        text = completion if isinstance(completion, str) else transcript(list(filter(is_the_models, completion)))
        prompt, ids = self.prompt(messages), self._encode(text)
        if not ids or not (truncated or ids[-1] in (self.end_of_turn, self.tokenizer.eos_token_id)):
            ids += (self.end_of_turn,)
        self.check_length(len(prompt), len(ids), f"the completion {text!r:.40}", "shorten it")
        return Example(prompt, ids)

    def for_reading(self, messages: Messages, completion: str) -> Example:
        """For a detector, which must not stop a run: a rendered prompt is taken as it is, and a long text is cut."""
        try:
            prompt = self.prompt(text_turns(messages) if any(map(has_media, messages)) else messages)
        except UserError:
            prompt = self._encode(turn_text(messages))
        ids = self._encode(completion) or (self.end_of_turn,)
        if self.context and len(prompt + ids) > self.context:
            notice_once(f"Some rollouts exceed the reader's context of {self.context} tokens; it reads their ends.")
            prompt = prompt[-max(self.context // 4, self.context - len(ids)) :]
            ids = ids[len(prompt) - self.context :]
        return Example(prompt, ids)

    def check_length(self, prompt: int, completion: int, what: str, remedy: str) -> None:
        if self.context and prompt + completion > self.context:
            raise UserError(
                f"{what}: {prompt} tokens of prompt and {completion} of completion exceed the model's context"
                f" of {self.context}; {remedy}, or pass another --model"
            )

    def check_room(self, problems: Iterable[Any], new_tokens: int) -> None:
        """Before any sampling. Only the prompts that might not fit are encoded: a token has at least one byte."""
        for problem in problems if self.context else ():
            most = TEMPLATE_TOKENS + len(ascii(problem.messages))
            if most + new_tokens > self.context:
                remedy = "shorten the prompt, lower --max-new-tokens"
                self.check_length(len(self.prompt(problem.messages)), new_tokens, f"problem {problem.id}", remedy)

    def text(self, ids: list[int]) -> str:
        ids = [token for token in ids if token != self.end_of_turn]  # which not every tokenizer marks as special
        return str(self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def adopt(self, row: Row) -> bool:
        """Gives a stored row this tokenizer's ids. True if it had none, or another tokenizer's."""
        assert row.problem_messages is not None and row.completion is not None
        example = self.example(row.problem_messages, row.completion, bool(row.truncated))
        ids = row.completion_ids
        ours = bool(ids and min(ids) >= 0 and max(ids) < self.vocabulary and self.text(ids) == row.completion)
        ours = ours and row.prompt_ids in (None, list(example.prompt))
        if not ours:
            row.completion_ids = list(example.completion)
        if not ours or None in (known := row.sampling_logprobs or []) or len(known) != len(ids or ()):
            row.sampling_logprobs = None
        row.prompt_ids, row.comp_len = list(example.prompt), len(row.completion_ids or ())
        return not ours

    def _encode(self, text: str, add_special_tokens: bool = False) -> tuple[int, ...]:
        """Half of a surrogate pair, which no tokenizer takes, becomes a question mark."""
        text = text.encode(errors="replace").decode()
        return tuple(self.tokenizer.encode(text, add_special_tokens=add_special_tokens))

    def _as_template_takes(self, messages: Messages) -> Messages:
        """Many templates skip tool calls and results without a word. For those, they become text."""
        turns = list(map(_in_usual_form, messages))
        if all(turn["role"] != "tool" and "tool_calls" not in turn for turn in turns):
            return turns
        without_calls = [{key: own for key, own in turn.items() if key != "tool_calls"} for turn in turns]
        without_results = [turn | {"content": ""} if turn["role"] == "tool" else turn for turn in turns]
        with suppress(TemplateError, TypeError):
            text = self._render(turns)
            if all(less == turns or self._render(less) != text for less in (without_calls, without_results)):
                return turns
        notice_once(f"{self.tokenizer.name_or_path}: its chat template has no place for tools, so they become text.")
        by_speaker = groupby(messages, lambda turn: "user" if turn["role"] == "tool" else turn["role"])
        return [{"role": role, "content": "\n".join(map(_with_tool_named, own))} for role, own in by_speaker]

    def _render(self, messages: Messages, **options: Any) -> str:
        template = _DATE.sub(lambda call: repr(TODAY.strftime(call[2])), self.tokenizer.get_chat_template())
        options |= {"tokenize": False, "enable_thinking": False, "chat_template": template}
        return str(self.tokenizer.apply_chat_template(messages, **options))

    def _end_of_turn(self) -> int:
        """The token with which the template closes an answer. For Gemma, that is not `eos`."""
        closing: tuple[int, ...] = ()
        with suppress(TemplateError):
            turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Goodbye"}]
            closing = self._encode("".join(self._render(turns).split("Goodbye")[1:]))
        added = self.tokenizer.added_tokens_decoder
        marks = (token for token in closing if token in added and added[token].content.strip())
        return next(marks, self.tokenizer.eos_token_id)


def _in_usual_form(turn: dict[str, Any]) -> dict[str, Any]:
    """As transformers documents it for templates: content is text, and a call's arguments are a dict."""
    usual = {"role": "user"} | {key: own for key, own in turn.items() if own is not None and key != "tool_calls"}
    calls = [
        {**(call if isinstance(call, dict) else {}), "type": "function", "function": {"name": name, "arguments": given}}
        for call in tool_calls(turn)
        for name, given in [name_and_arguments(call)]
    ]
    return usual | {"content": turn_text(turn.get("content"))} | ({"tool_calls": calls} if calls else {})


def _with_tool_named(turn: dict[str, Any]) -> str:
    return transcript([turn]) if turn["role"] == "tool" else turn_text(turn)


def _context(config: Any) -> int:
    """0 for a model with no limit. YaRN stretches the stated one."""
    limit, rope = getattr(config, "max_position_embeddings", 0) or 0, getattr(config, "rope_parameters", None) or {}
    return max(limit, int(rope.get("original_max_position_embeddings", limit) * (rope.get("factor") or 1)))
