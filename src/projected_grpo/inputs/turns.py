"""Messages as other tools hand them over: with content parts, reasoning, tool calls and tool results.

They stay whole. What is here checks them, and gives their text to whatever can read nothing else.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from projected_grpo.inputs.columns import first_of, without

Messages = list[dict[str, Any]]

_REASONING = ("reasoning_content", "reasoning", "thinking")  # a turn's field, or a part's
_CALL_PARTS = ("tool_use", "server_tool_use", "tool_call")
_TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal", "tool_result")
_MEDIA = ("image", "audio", "video", "file", "document")
_CHATML_TURN = re.compile(r"\s*<\|im_start\|>(\w+)\r?\n(.*?)<\|im_end\|>", re.DOTALL)
_CHATML_CUE = re.compile(r"\s*(<\|im_start\|>assistant\s*(<think>\s*</think>\s*)?)?")
_OPENING = re.compile(
    r"\s*(?:<s>|<bos>|<\|begin_of_text\|>)?\s*"
    r"(<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|\[INST\]|<\|system\|>|<\|user\|>)"
)
NEMO_GYM_REQUEST = "responses_create_params"  # its problems and its rollouts each hold one


def as_messages(prompt: str | Messages) -> Messages:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def is_the_models(part: Mapping[str, Any]) -> bool:
    return part.get("role") in (None, "assistant")


def as_text(value: Any) -> str:
    """Of messages, what the model answered: not its reasoning, its tool calls or a tool's reply."""
    if isinstance(value, list | tuple):
        turns = [part for part in value if not isinstance(part, Mapping) or is_the_models(part)]
        return "\n".join(filter(None, map(as_text, turns)))
    if isinstance(value, Mapping):
        return as_text(_content(value))
    return "" if value is None else str(value)


def transcript(completion: Any) -> str:
    """All of a completion as text. A turn that is not the model's is headed by its role."""
    if not isinstance(completion, list | tuple):
        return turn_text(completion)
    texts = (
        f"[{turn['role']}]\n{turn_text(turn)}"
        if isinstance(turn, Mapping) and not is_the_models(turn)
        else turn_text(turn)
        for turn in completion
    )
    return "\n".join(filter(None, texts))


def turn_text(turn: Any) -> str:
    """All of one turn, or of one of its parts, as text."""
    if isinstance(turn, list | tuple):
        return "\n".join(filter(None, map(turn_text, turn)))
    if not isinstance(turn, Mapping):
        return as_text(turn)
    if (kind := None if "role" in turn else turn.get("type")) in _CALL_PARTS:
        return _call_text(turn)
    thoughts = [f"<think>\n{own}\n</think>" for name in _REASONING if isinstance(own := turn.get(name), str) and own]
    said = turn_text(_content(turn))
    if kind not in _TEXT_PARTS and not (said or thoughts):
        is_opaque = any(word in str(kind) for word in (*_MEDIA, *_REASONING))  # bytes, or encrypted
        return f"[{kind}]" if is_opaque else json.dumps(turn, ensure_ascii=False, default=str)
    return "\n".join(filter(None, [*thoughts[:1], said, *map(_call_text, tool_calls(turn))]))


def _content(turn: Mapping[str, Any]) -> Any:
    refusal = turn.get("refusal")
    return turn.get("content") or turn.get("text") or (refusal if isinstance(refusal, str) else None)


def text_turns(messages: Sequence[Any]) -> Messages:
    return [
        {"role": str(turn.get("role", "user")) if isinstance(turn, Mapping) else "user", "content": turn_text(turn)}
        for turn in messages
    ]


def has_media(turn: Mapping[str, Any]) -> bool:
    parts = turn["content"] if isinstance(turn.get("content"), list) else ()
    return any(kind in str(part.get("type")) for part in parts if isinstance(part, Mapping) for kind in _MEDIA)


def tool_calls(turn: Mapping[str, Any]) -> list[Any]:
    return [*(turn.get("tool_calls") or ()), *filter(None, [turn.get("function_call")])]


def name_and_arguments(call: Any) -> tuple[str, Any]:
    """OpenAI and TRL nest the two under `function`, where Inspect has the name. The others have them at the top."""
    if not isinstance(call := _from_json(call), Mapping):
        return "", call
    own = next((each for key in ("function", "custom") if isinstance(each := call.get(key), Mapping)), call)
    return str(own.get("name") or own.get("function") or ""), _from_json(own.get("arguments", own.get("input")))


def _call_text(call: Any) -> str:
    """Not as JSON, whose escapes would make code look unlike the same code in an answer."""
    name, arguments = name_and_arguments(call)
    if isinstance(arguments, Mapping):
        arguments = "\n".join(f"{key}: {value}" for key, value in arguments.items() if value is not None)
    return f"<tool_call>{name}\n{'' if arguments is None else arguments}\n</tool_call>"


def _from_json(value: Any) -> Any:
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and isinstance(parsed := json.loads(value), dict):
            return parsed
    return value


def whole_turns(value: Any) -> Messages:
    """Checked messages, as they were before they were stored. Raises ValueError for anything else."""
    if not isinstance(value, list | tuple) or not all(map(_is_turn, value)):
        raise ValueError("a message lacks 'role' or 'content'")
    turns = [{"role": turn["role"], "content": None} | _without_nulls(turn) for turn in value]
    for turn in turns:
        if isinstance(turn["content"], list):
            turn["content"] = list(map(_without_nulls, turn["content"]))
        if "tool_calls" in turn:  # verifiers saves each as JSON text
            turn["tool_calls"] = [_without_nulls(_from_json(call)) for call in turn["tool_calls"]]
    return turns


def _is_turn(turn: Any) -> bool:
    return (
        isinstance(turn, Mapping)
        and isinstance(turn.get("role"), str)
        and _is_content(turn.get("content"))
        and isinstance(turn.get("tool_calls"), list | None)
        and (turn.get("content") is not None or turn["role"] == "assistant")
        and any(name in turn for name in ("content", "tool_calls", "function_call", "refusal", *_REASONING))
    )


def _is_content(content: Any) -> bool:
    if not isinstance(content, list):
        return isinstance(content, str | None)
    return all(
        isinstance(part, str) or (isinstance(part, Mapping) and part.keys() & {"type", "text"}) for part in content
    )


def _without_nulls(fields: Any) -> Any:
    """Parquet gives each message the fields of all the others."""
    return {key: own for key, own in fields.items() if own is not None} if isinstance(fields, Mapping) else fields


def rewritten(value: Any, change: Callable[[str], str]) -> Any:
    """The same form, with `change` applied to each text that `as_text` reads."""
    if isinstance(value, list | tuple):
        return [rewritten(part, change) for part in value]
    if isinstance(value, Mapping) and is_the_models(value):
        return {key: rewritten(own, change) if key in ("content", "text") else own for key, own in value.items()}
    return change(value) if isinstance(value, str) else value


def unwrapped(messages: Messages) -> Messages:
    """A prompt must not get a chat template twice: ChatML is read as its turns, and other markers raise ValueError."""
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


def as_turns(items: Any) -> Any:
    """The Responses API's items as chat messages, which rewards read. Anything else stays as it is."""
    if not isinstance(items, list) or not all(isinstance(i, Mapping) and ("role" in i or "type" in i) for i in items):
        return items
    turns: list[dict[str, Any]] = []
    for item in items:
        if "role" in item:
            turn = dict(item)
        elif item["type"] == "reasoning":
            parts = item.get("content") or item.get("summary") or ()
            turn = {"role": "assistant", "reasoning_content": "\n".join(part["text"] for part in parts)}
        elif item["type"].endswith("_call_output"):
            output = item["output"] if isinstance(item["output"], str | list) else json.dumps(item["output"])
            turn = {"role": "tool", "tool_call_id": item.get("call_id"), "content": output}
        elif item["type"].endswith("_call"):  # of a function, or of one of the API's own tools
            given = first_of(item, "arguments", "input") or json.dumps(without(item, "type", "id", "call_id", "status"))
            function = {"name": item.get("name") or item["type"], "arguments": given}
            call = {"id": first_of(item, "call_id", "id"), "type": "function", "function": function}
            turn = {"role": "assistant", "content": None, "tool_calls": [call]}
        else:
            return items
        if item.get("type") == "message" and item["role"] == "assistant" and isinstance(item.get("content"), list):
            turn["content"] = "".join(first_of(part, "text", "refusal") or "" for part in item["content"])
        if turns and turns[-1].keys() == {"role", "reasoning_content"} and turn.keys() > {"role", "content"}:
            turn = turns.pop() | turn if turn["role"] == "assistant" else turn
        turns.append(turn)
    return turns


def request_prompt(request: Mapping[str, Any]) -> Any:
    prompt = as_turns(first_of(request, "messages", "input", "prompt"))
    if not (prompt and isinstance(request.get("instructions"), str)):
        return prompt
    turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    return [{"role": "system", "content": request["instructions"]}, *turns]
