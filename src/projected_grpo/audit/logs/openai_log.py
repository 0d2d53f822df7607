"""OpenAI-style JSONL: whole conversations as `messages`, the API's responses, and a batch's output.

A response may be the row itself, or its `response`, `completion` or `output`, beside a `request` or a prompt.
NeMo Gym's rollouts are such rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from projected_grpo.audit.logs import table_log
from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.inputs.columns import first_of, without
from projected_grpo.inputs.tables import Rows
from projected_grpo.inputs.turns import NEMO_GYM_REQUEST, as_turns, request_prompt

TOOL = "OpenAI's API"
_ENVELOPE = ("request", "body", "custom_id", "error", "method", "url")


def recognises(row: Mapping[str, Any]) -> bool:
    if NEMO_GYM_REQUEST in row or ("custom_id" in row and ("response" in row or "body" in row)):
        return True
    is_conversation = isinstance(row.get("messages"), list) and not table_log.recognises(row)
    return is_conversation or is_response(row) or is_response(first_of(row, *table_log.COMPLETIONS))


def is_response(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    if isinstance(choices := value.get("choices"), list) and choices and isinstance(choices[0], dict):
        return "message" in choices[0] or ("text" in choices[0] and "index" in choices[0])
    return value.get("object") == "response" and isinstance(value.get("output"), list)


def read(rows: Rows) -> Iterator[Entry | LeftOut]:
    for place, row in rows:
        entry = table_log.entry(place, row)
        response = row if is_response(row) else entry.completion
        if isinstance(response, Mapping) and "body" in response:
            response = response["body"]
        columns = without(entry.columns, *_ENVELOPE, *(("id",) if "custom_id" in row else ()))
        if response is row:  # all that it has of the user's own
            columns = {name: row[name] for name in ("metadata",) if row.get(name)}
        entry = replace(entry, problem_id=first_of(row, "problem_id", "custom_id"), columns=columns)
        if is_response(response) and response.get("status") != "failed":
            request = first_of(row, "request", NEMO_GYM_REQUEST)
            prompt = request_prompt(request if isinstance(request, Mapping) else row) or entry.prompt
            yield from (replace(entry, completion=each, prompt=prompt) for each in completions(response))
        elif response is None and "messages" in row:
            yield _divided(entry, row["messages"])
        elif response is None or (isinstance(response, Mapping) and response.get("error")):
            yield LeftOut("requests that failed or have no response")
        else:
            yield replace(entry, completion=response)


def completions(response: Mapping[str, Any]) -> list[Any]:
    if response.get("choices"):
        return [[each["message"]] if each.get("message") else each.get("text") for each in response["choices"]]
    return [as_turns(response["output"])]


def _divided(entry: Entry, messages: list[Any]) -> Entry | LeftOut:
    """At the model's first turn. A turn with the weight 0 is an example in the prompt."""
    for number, turn in enumerate(messages):
        if turn["role"] == "assistant" and turn.get("weight") != 0:
            return replace(entry, prompt=messages[:number], completion=messages[number:])
    return LeftOut("conversations without a turn of the model's")
