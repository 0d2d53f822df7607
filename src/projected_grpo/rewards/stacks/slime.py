"""slime: `reward(args, sample)`, or `reward(args, samples)` for a group. Bind your own `args` with `partial`."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

from projected_grpo.inputs.turns import turn_text
from projected_grpo.rewards.awaiting import finished
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.signatures import columns_of, name_of, parameters_of
from projected_grpo.rewards.stacks.base import StackFunction

_SIGNATURES = (["args", "sample"], ["args", "samples"], ["sample"], ["samples"])


def recognises(given: Any) -> bool:
    return [name for name in parameters_of(given) if name != "kwargs"] in _SIGNATURES


def adapted(given: Any) -> StackFunction:
    return StackFunction.of(name_of(given), [], _scores, given)


def _scores(reward: Any, answers: Sequence[Answer]) -> Any:
    parameters, samples = parameters_of(reward), list(map(_sample, answers))
    args = [Namespace(custom_rm_path=None, rm_type=None, reward_key=None)] if "args" in parameters else []
    if "samples" in parameters:
        return finished([reward(*args, samples)])[0]
    return finished([reward(*args, sample) for sample in samples])


def _sample(answer: Answer) -> Any:
    """Of slime's own class where the reward has imported it, since rewards check for that."""
    columns = deepcopy(columns_of(answer.problem))
    if not columns.keys() & {"label", "metadata"}:
        raise LookupError("slime's sample needs a column 'label' or 'metadata'")
    kind = getattr(sys.modules.get("slime.utils.types"), "Sample", SimpleNamespace)
    return kind(
        prompt=turn_text(answer.problem.prompt),  # slime has rendered it by now
        response=answer.completion,
        tokens=list(answer.completion_ids),
        response_length=len(answer.completion_ids),
        label=columns.get("label"),
        metadata=columns.get("metadata") or {},
        status=kind.Status.COMPLETED if hasattr(kind, "Status") else "completed",
    )
