"""verl's training files and rollouts, as problems and answers."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from verl.utils.fs import copy_to_local

from projected_grpo.files import digest_of
from projected_grpo.inputs.tables import read_table
from projected_grpo.inputs.turns import text_turns
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.finding import MAX_PROBLEMS

_GRADED_BY = ("data_source", "reward_model", "extra_info")
_TURNS_WITHOUT_TOOLS = 2  # verl counts the prompt


def problems_by_source(data: Any) -> dict[str, list[Problem]]:
    """The first of each `data_source`, wherever in the files they stand."""
    sources: dict[str, list[Problem]] = {}
    for file in [data.train_files] if isinstance(data.train_files, str) else data.train_files:
        for place, row in read_table(Path(copy_to_local(file)).expanduser()):
            problem = Problem(place, text_turns(row.get(data.prompt_key) or ()), _graded_by(row))
            if len(own := sources.setdefault(source_of(problem), [])) < MAX_PROBLEMS:
                own.append(problem)
    return sources


def source_of(problem: Problem) -> str:
    return str(problem.columns["data_source"])


def answer_in(row: Any, tokenizer: Any) -> Answer:
    """From one row of a `DataProto`."""
    fields, response = row.non_tensor_batch, row.batch["responses"]
    prompt, columns = text_turns(fields.get("raw_prompt", ())), _graded_by(fields)
    ids = response[: row.batch["attention_mask"][-len(response) :].sum()].tolist()
    problem = Problem(f"#{digest_of([prompt, columns])[:12]}", prompt, columns)
    extras = {"num_turns": fields.get("__num_turns__"), **(fields.get("tool_extra_fields") or {})}
    answer = Answer(problem, tokenizer.decode(ids, skip_special_tokens=True), ids, extras=extras)
    if (extras["num_turns"] or 0) > _TURNS_WITHOUT_TOOLS:
        # The response holds the tools' results too, and no mask says where. A special token opens the last turn.
        special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
        start = max((place for place in range(1, len(ids)) if ids[place - 1] in special), default=0)
        earlier, last = tokenizer.batch_decode([ids[:start], ids[start:]], skip_special_tokens=True)
        answer.turns = [{"role": "tool", "content": earlier}, {"role": "assistant", "content": last or " "}]
    return answer


def _graded_by(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: deepcopy(row.get(name) or {}) for name in _GRADED_BY}
