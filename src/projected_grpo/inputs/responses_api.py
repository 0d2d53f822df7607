"""Requests and items of OpenAI's Responses API, as chat messages."""

import json
from collections.abc import Mapping
from typing import Any

from projected_grpo.inputs.columns import first_of, without

NEMO_GYM_REQUEST = "responses_create_params"  # its problems and its rollouts each hold one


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
