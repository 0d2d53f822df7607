"""What TRL, verl and verifiers each pass to a reward function."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from projected_grpo.rewards.problems import Answer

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


def log_nothing(*_: Any, **__: Any) -> None:
    pass


def passed_by_trl(step: int = 0, steps: int = 1) -> dict[str, Any]:
    """What TRL passes beside the columns."""
    return {"trainer_state": TrainerState(step, steps), "log_metric": log_nothing, "log_extra": log_nothing}


def trainer_of(parameters: Collection[str]) -> Trainer:
    if "solution_str" in parameters:
        return "verl"
    is_batched = any(name in parameters for name in ("completions", "completion_ids", "prompts", *_PLURALS))
    return "verifiers" if not is_batched and ("completion" in parameters or "state" in parameters) else "trl"


def trl_arguments(answers: Sequence[Answer], as_chat: bool, parameters: Collection[str]) -> dict[str, Any]:
    rows = [{**answer.problem.columns, **answer.extras} for answer in answers]
    arguments = {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}
    for plural, name in _PLURALS.items():
        if plural in parameters and plural not in arguments:
            arguments[plural] = [verifiers_arguments(answer, as_chat)[name] for answer in answers]
    prompts, completions = zip(*(_exchange(answer, as_chat) for answer in answers), strict=True)
    ids = [list(answer.completion_ids) for answer in answers]
    return arguments | {"prompts": list(prompts), "completions": list(completions), "completion_ids": ids}


def verl_arguments(answer: Answer) -> dict[str, Any]:
    columns = answer.problem.columns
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
    fields = {"answer": "", "task": "default", **answer.problem.columns, "prompt": prompt, "completion": completion}
    fields["info"] = fields.get("info") or {}
    return fields | {"state": {**fields, **answer.extras}}


def _exchange(answer: Answer, as_chat: bool) -> tuple[Any, Any]:
    """The prompt and the completion: text for a text prompt, and else messages."""
    prompt = answer.problem.messages if as_chat else answer.problem.prompt
    if answer.turns is not None:
        return prompt, answer.turns
    return prompt, answer.completion if isinstance(prompt, str) else [
        {"role": "assistant", "content": answer.completion}
    ]
