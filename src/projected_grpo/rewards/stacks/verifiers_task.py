"""verifiers 0.4: a `Task` scores a `Trace` with its `@vf.reward` methods, and a `Taskset` holds the problems."""

import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.inputs.turns import as_text
from projected_grpo.rewards.awaiting import finished
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.signatures import columns_of, reply_turns
from projected_grpo.rewards.stacks.base import StackFunction, is_a, named_calls
from projected_grpo.terminal import notice_once

TASKS_OF_AN_ENDLESS_SET = 1024


def recognises(given: Any) -> bool:
    return is_a(given, "verifiers", "Task", "Taskset")


def adapted(given: Any) -> StackFunction:
    """The weighted sum of a task's rewards and judges."""
    from verifiers.v1 import Task

    task: Any = next(iter(_taskset(given)), None) if is_a(given, "verifiers", "Taskset") else given
    if task is None:
        raise UserError("the taskset holds no tasks; check its config")
    if isinstance(task, type):  # there is no data yet for its own __init__ to read
        Task.__init__(task := object.__new__(given), given.data_type().model_construct())
    name, rewards = type(task).__name__, [*task.hooks("reward"), *(judge.score for judge in task.plugged_judges())]
    if not rewards:
        raise UserError(f"{name}: has no @vf.reward method; name the task that scores")
    for reward in rewards:  # verifiers would skip these in silence, and the rest is not the task's reward
        if (runtime := inspect.signature(reward).parameters.get("runtime")) and runtime.default is runtime.empty:
            remedy = "name a subclass that overrides it without @vf.reward, to judge the others"
            raise UserError(f"{name}: {reward.__name__} needs the rollout's runtime, and there is none here; {remedy}")
    fields = type(task.data).model_fields
    needs = [key for key, field in fields.items() if field.is_required() and key not in ("prompt", "system_prompt")]
    return StackFunction.of(name, needs, _scores, task, rewards)


def rows_of(given: Any) -> list[dict[str, Any]] | None:
    """A taskset's problems. None for anything else."""
    return [_row(task.data) for task in _taskset(given)] if is_a(given, "verifiers", "Taskset") else None


def _taskset(given: Any) -> Any:
    from verifiers.v1 import Taskset, TasksetConfig
    from verifiers.v1.utils.generic import concrete_type

    if isinstance(given, type):
        given = given((concrete_type(given, TasksetConfig, origin=Taskset) or TasksetConfig)())
    if given.bounded:
        return given
    notice_once(f"{type(given).__name__}: has no end, so its first {TASKS_OF_AN_ENDLESS_SET} tasks are used.")
    return given.take(TASKS_OF_AN_ENDLESS_SET)


def _row(data: Any) -> dict[str, Any]:
    """Without the settings of a run that the task left as they were."""
    from verifiers.v1 import TaskData

    unused = TaskData.model_fields.keys() - data.model_fields_set
    row = {name: value for name, value in (dict(data) | data.model_dump()).items() if name not in unused}
    turns = Problem("", row.get("prompt") or []).messages
    system = [{"role": "system", "content": text} for text in [row.pop("system_prompt", None)] if text]
    return row | {"prompt": system + turns}


def _scores(task: Any, _rewards: Sequence[Any], answers: Sequence[Answer]) -> list[float]:
    return finished([_score(type(task)(_data(type(task.data), each.problem), task.config), each) for each in answers])


def _data(kind: Any, problem: Problem) -> Any:
    turns, given = list(map(_message, problem.messages)), columns_of(problem)
    if turns and turns[0]["role"] == "system":
        given["system_prompt"] = as_text(turns.pop(0)["content"])
    is_text = len(turns) == 1 and isinstance(turns[0]["content"], str)
    given["prompt"] = turns[0]["content"] if is_text else turns or None
    # A table has None where a row has no value, and may have a number for an id or a key.
    defaulted = {name for name, field in kind.model_fields.items() if not field.is_required()}
    texts = {name for name, field in kind.model_fields.items() if field.annotation in (str, str | None)}
    given |= {name: str(value) for name, value in given.items() if name in texts and isinstance(value, int | float)}
    return kind.model_validate({name: own for name, own in given.items() if own is not None or name not in defaulted})


async def _score(task: Any, answer: Answer) -> float:
    import verifiers.v1 as vf
    from verifiers.v1.state import state_cls
    from verifiers.v1.utils.decorators import invoke

    prompt, nodes = answer.problem.messages, []
    for place, turn in enumerate([*prompt, *reply_turns(answer)]):
        is_sampled = place >= len(prompt) and turn["role"] == "assistant"
        nodes.append(vf.MessageNode(parent=place - 1 if place else None, message=_message(turn), sampled=is_sampled))
    trace = vf.Trace(
        task=vf.TraceTask(type=type(task).__name__, data=task.data),
        agent=vf.AgentInfo(config=vf.AgentConfig()),
        state=state_cls(type(task))(),
        nodes=nodes,
        ok=True,
        is_completed=True,
    )
    await invoke(task.finalize, {"trace": trace, "runtime": None})
    try:
        await task.score(trace)
    except vf.TaskError as error:  # its cause has the line in the user's file
        raise error.__cause__ or error from None
    return float(trace.reward)


def _message(turn: Mapping[str, Any]) -> dict[str, Any]:
    if turn["role"] != "assistant":
        return {"tool_call_id": "", **turn} if turn["role"] == "tool" else dict(turn)
    calls = [{"id": key, "name": name, "arguments": json.dumps(given)} for key, name, given in named_calls(turn)]
    return {**turn, "content": as_text(turn), "tool_calls": calls or None}
