"""Prompts that a chat template has already been applied to, which must not be wrapped a second time."""

import re

from projected_grpo.inputs.turns import Messages, as_text

_CHATML_TURN = re.compile(r"\s*<\|im_start\|>(\w+)\r?\n(.*?)<\|im_end\|>", re.DOTALL)
_CHATML_CUE = re.compile(r"\s*(<\|im_start\|>assistant\s*(<think>\s*</think>\s*)?)?")
_OPENING = re.compile(
    r"\s*(?:<s>|<bos>|<\|begin_of_text\|>)?\s*"
    r"(<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|\[INST\]|<\|system\|>|<\|user\|>)"
)


def unwrapped(messages: Messages) -> Messages:
    """ChatML is read as its turns. Raises ValueError for another template's text, and for half a turn."""
    text = as_text(messages[0]) if len(messages) == 1 else ""
    if not (opening := _OPENING.match(text)):
        return messages
    turns, end = [], opening.start(1)
    while turn := _CHATML_TURN.match(text, end):
        turns.append({"role": turn[1], "content": turn[2]})
        end = turn.end()
    if not turns or not _CHATML_CUE.fullmatch(text, end):
        raise ValueError(f"already holds the chat marker {opening[1]}; give plain text, or a list of messages")
    return turns
