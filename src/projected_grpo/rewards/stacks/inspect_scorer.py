"""Inspect: a scorer takes a `TaskState` and a `Target`."""

import inspect
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from projected_grpo.inputs.turns import as_text
from projected_grpo.rewards.awaiting import finished
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.signatures import columns_of, parameters_of, reply_turns
from projected_grpo.rewards.stacks.base import StackFunction, named_calls

_MODEL = "projected-grpo/policy"  # Inspect wants a name, and calls nothing by it


def recognises(given: Any) -> bool:
    is_bare = inspect.iscoroutinefunction(given) and parameters_of(given) == ["state", "target"]
    return is_bare or getattr(getattr(given, "__registry_info__", None), "type", None) == "scorer"


def adapted(given: Any) -> StackFunction:
    name = given.__registry_info__.name.rpartition("/")[2] if hasattr(given, "__registry_info__") else given.__name__
    # `@scorer` marks the function that builds a scorer, as well as what it returns.
    is_builder = inspect.isfunction(given) and not inspect.iscoroutinefunction(given)
    return StackFunction.of(name, ["target"], _scores, given() if is_builder else given)


def _scores(scorer: Any, answers: Sequence[Answer]) -> list[Any]:
    return finished([_score(scorer, answer) for answer in answers])


async def _score(scorer: Any, answer: Answer) -> Any:
    from inspect_ai.scorer import value_to_float
    from inspect_ai.solver import multiple_choice

    async def answered(state: Any, **_: Any) -> Any:
        return state

    state = _state(answer)
    if state.choices:  # the `choice` scorer reads the marks that this solver sets
        solver = multiple_choice(multiple_correct=len(state.target.text) > 1)
        state.choices = (await solver(_state(answer), answered)).choices
    value = getattr(await scorer(state, state.target), "value", None)
    return value_to_float()(value) if isinstance(value, str) else value


def _state(answer: Answer) -> Any:
    from inspect_ai.model import ModelName, ModelOutput
    from inspect_ai.scorer import Target
    from inspect_ai.solver import TaskState

    problem, columns = answer.problem, deepcopy(columns_of(answer.problem))
    prompt, reply = list(map(_message, problem.messages)), list(map(_message, reply_turns(answer)))
    last = next((turn for turn in reversed(reply) if turn.role == "assistant"), None)
    target = "" if columns["target"] is None else columns["target"]
    return TaskState(
        ModelName(_MODEL),
        columns.get("id") or problem.id,
        epoch=1,
        input=problem.prompt if isinstance(problem.prompt, str) else prompt,
        messages=prompt + reply,
        target=Target(list(map(str, target)) if isinstance(target, list) else str(target)),
        choices=columns.get("choices"),
        output=ModelOutput.from_message(last) if last else None,
        completed=True,
        metadata=columns.get("metadata"),
    )


def _message(turn: Mapping[str, Any]) -> Any:
    from inspect_ai import model

    if turn["role"] != "assistant":
        kinds = {"system": model.ChatMessageSystem, "tool": model.ChatMessageTool}
        return kinds.get(turn["role"], model.ChatMessageUser).model_validate(turn)
    calls = [{"id": key, "function": name, "arguments": given} for key, name, given in named_calls(turn)]
    return model.ChatMessageAssistant(content=as_text(turn), tool_calls=calls or None)
