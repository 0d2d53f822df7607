"""Rewards and problems as other stacks hold them, one file each. A stack is imported only once it is met."""

from typing import Any

from projected_grpo.rewards.stacks import inspect_scorer, slime, swift, verifiers_task


def as_functions(given: Any) -> list[Any]:
    """What to call in place of a stack's own object. Anything else stays as it is."""
    stacks = (verifiers_task, inspect_scorer, slime, swift)
    return next((stack.functions(given) for stack in stacks if stack.recognises(given)), [given])


def rows_of(given: Any) -> list[dict[str, Any]] | None:
    """The problems of a taskset or of an Inspect task, or of a list of tasks or samples. None for anything else."""
    return verifiers_task.rows(given) or inspect_scorer.rows(given)
