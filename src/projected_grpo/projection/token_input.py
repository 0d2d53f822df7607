"""A caller's prompts and completions, as text, messages, ids or tensors, alone or in a batch."""

from collections.abc import Mapping
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.model.chat import Chat, Example
from projected_grpo.rewards.problems import as_messages


def as_examples(chat: Chat, prompt: Any, completion: Any) -> tuple[list[Example], bool]:
    """Also says whether it was a batch."""
    prompt, completion = _plain(prompt), _plain(completion)
    if not _is_list_of(completion, str | list):
        return [_example(chat, prompt, completion)], False
    if not _is_list_of(prompt, str | list) or len(prompt) != len(completion):
        raise UserError(f"prompt: {len(completion)} completions need as many prompts; pass a list with one for each")
    return [_example(chat, *each) for each in zip(prompt, completion, strict=True)], True


def _example(chat: Chat, prompt: Any, completion: Any) -> Example:
    is_text = isinstance(prompt, str) or _is_list_of(prompt, Mapping)
    encoded = chat.example(as_messages(prompt if is_text else ""), completion if isinstance(completion, str) else "")
    example = Example(
        encoded.prompt if is_text else _ids(chat, "prompt", prompt),
        encoded.completion if isinstance(completion, str) else _ids(chat, "completion", completion),
    )
    chat.check_length(len(example.prompt), len(example.completion), "completion", "shorten it")
    return example


def _ids(chat: Chat, name: str, ids: Any) -> tuple[int, ...]:
    if not _is_list_of(ids, int) or not 0 <= min(ids) <= max(ids) < chat.vocabulary:
        raise UserError(f"{name}: is {ids!r:.60}; pass text, or at least one id from 0 to {chat.vocabulary - 1}")
    return tuple(ids)


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _is_list_of(value: Any, kind: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
