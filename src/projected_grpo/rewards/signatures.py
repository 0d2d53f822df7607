"""What TRL, verl and verifiers each pass to a reward function."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from projected_grpo.inputs.columns import folded
from projected_grpo.rewards.problems import Answer, Messages, Problem

Trainer = Literal["trl", "verl", "verifiers"]
# verifiers calls a function with one of these names once for a group.
_PLURALS = {"answers": "answer", "states": "state", "infos": "info", "tasks": "task"}


@dataclass
class TrainerState:
    """Stands in for transformers' class, which would bring torch."""

    global_step: int = 0
    max_steps: int = 1
    num_train_epochs: int = 1
    num_input_tokens_seen: int = 0
    log_history: list[dict[str, float]] = field(default_factory=list)
    is_local_process_zero: bool = True
    is_world_process_zero: bool = True

    @property
    def epoch(self) -> float:
        return self.global_step / self.max_steps


class _Message(dict[str, Any]):
    """verifiers' messages are read both as `turn["content"]` and as `turn.content`."""

    def __getattr__(self, name: str) -> Any:
        if name in self or name in ("tool_calls", "reasoning_content"):
            return self.get(name)
        raise AttributeError(name)


def log_nothing(*_: Any, **__: Any) -> None:
    pass


def passed_by_trl(step: int = 0, steps: int = 1) -> dict[str, Any]:
    """What TRL passes beside the columns."""
    return {"trainer_state": TrainerState(step, steps), "log_metric": log_nothing, "log_extra": log_nothing}


def name_of(function: Any) -> str:
    named = function if hasattr(function, "__name__") else getattr(function, "func", function)  # of a partial
    return str(getattr(named, "__name__", type(named).__name__))


def parameters_of(function: Any) -> list[str]:
    """Those without a default."""
    try:
        return [name for name, each in inspect.signature(function).parameters.items() if each.default is each.empty]
    except (TypeError, ValueError):
        return []


def trainer_of(parameters: Collection[str], in_rubric: bool = False) -> Trainer:
    if "solution_str" in parameters:
        return "verl"
    is_batched = any(name in parameters for name in ("completions", "completion_ids", "prompts", *_PLURALS))
    is_single = in_rubric or "completion" in parameters or "state" in parameters
    return "verifiers" if is_single and not is_batched else "trl"


def columns_of(problem: Problem) -> dict[str, Any]:
    """A column written `ANSWER` or `Ground Truth` also goes by `answer` or `ground_truth`."""
    return {folded(str(name)): value for name, value in problem.columns.items()} | dict(problem.columns)


def reply_turns(answer: Answer) -> Messages:
    return [{"role": "assistant", "content": answer.completion}] if answer.turns is None else answer.turns


def trl_arguments(answers: Sequence[Answer], as_chat: bool, parameters: Collection[str]) -> dict[str, Any]:
    rows = [{**columns_of(answer.problem), **answer.extras} for answer in answers]
    arguments = {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
    for plural, name in _PLURALS.items():
        if plural in parameters and plural not in arguments:
            arguments[plural] = [verifiers_arguments(answer, as_chat)[name] for answer in answers]
    prompts, completions = zip(*(_exchange(answer, as_chat) for answer in answers), strict=True)
    ids = [list(answer.completion_ids) for answer in answers]
    return arguments | {"prompts": list(prompts), "completions": list(completions), "completion_ids": ids}


def verl_arguments(answer: Answer) -> dict[str, Any]:
    columns = columns_of(answer.problem)
    nested = columns.get("reward_model")
    of_rollout = {"num_turns": 1 + len(answer.turns or [answer]), "rollout_reward_scores": {}, **answer.extras}
    return {
        "data_source": columns.get("data_source"),
        "solution_str": answer.completion,
        "ground_truth": (nested if isinstance(nested, Mapping) else columns).get("ground_truth"),
        "extra_info": {**(columns.get("extra_info") or {}), **of_rollout},
    }


def verifiers_arguments(answer: Answer, as_chat: bool) -> dict[str, Any]:
    prompt, completion = _exchange(answer, as_chat)
    if not isinstance(completion, str):
        completion = list(map(_Message, completion))
    prompt = prompt if isinstance(prompt, str) else list(map(_Message, prompt))
    fields = {"answer": "", "task": "default", **columns_of(answer.problem), "prompt": prompt, "completion": completion}
    fields["info"] = fields.get("info") or {}
    return fields | {"state": {**fields, **answer.extras}}


def _exchange(answer: Answer, as_chat: bool) -> tuple[Any, Any]:
    """The prompt and the completion: text for a text prompt, and else messages."""
    prompt = answer.problem.messages if as_chat else answer.problem.prompt
    return prompt, answer.completion if isinstance(prompt, str) and answer.turns is None else reply_turns(answer)
