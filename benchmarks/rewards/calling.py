"""Calls other packages' scorers outside their own trainers and harnesses."""

import asyncio
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

from benchmarks.rewards.public import Row


def alone(name: str) -> ModuleType:
    """Imports a module without running its parents' `__init__`, which would load torch, Ray or servers' clients."""
    parts = name.split(".")
    if parts[0] in sys.modules:
        return import_module(name)
    try:
        for depth in range(1, len(parts)):
            parent = ".".join(parts[:depth])
            if (spec := find_spec(parent)) is None:
                raise ModuleNotFoundError(f"No module named {parent!r}", name=parent)
            sys.modules[parent] = module_from_spec(spec)
        return import_module(name)
    finally:
        # A later import of the whole package must not find the empty parents.
        for loaded in [each for each in sys.modules if each.partition(".")[0] == parts[0]]:
            del sys.modules[loaded]


def chat(user: str, system: str | None = None) -> list[dict[str, str]]:
    opening = [] if system is None else [{"role": "system", "content": system}]
    return [*opening, {"role": "user", "content": user}]


def inspect_value(scorer: Any, reply: Any, row: Row) -> Any:
    """What an Inspect scorer gives a reply, which is text or an assistant's message."""
    from inspect_ai.model import ChatMessageAssistant, ChatMessageUser, ModelName, ModelOutput
    from inspect_ai.scorer import Target
    from inspect_ai.solver import TaskState

    message = ChatMessageAssistant(content=reply) if isinstance(reply, str) else reply
    asked = row["prompt"] if isinstance(row["prompt"], str) else row["prompt"][-1]["content"]
    state = TaskState(
        model=ModelName("mockllm/model"),
        sample_id=0,
        epoch=1,
        input=asked,
        messages=[ChatMessageUser(content=asked), message],
        output=ModelOutput.from_message(message),
        metadata=dict(row.get("metadata", {})),
    )
    return asyncio.run(scorer(state, Target(row["target"]))).value
