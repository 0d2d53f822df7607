"""What the stacks' files share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from projected_grpo.inputs.turns import name_and_arguments, tool_calls


class StackFunction(partial[Any]):
    """Takes a batch of answers, and calls a reward as its stack does.

    It is a `partial`, so that the search for a reward's format can read the code among its arguments.
    """

    __name__: str
    needs: Sequence[str]  # columns

    @classmethod
    def of(cls, name: str, needs: Sequence[str], call: Callable[..., Any], *arguments: Any) -> Self:
        function = cls(call, *arguments)
        function.__name__, function.needs = name, needs
        return function


def is_a(given: Any, package: str, *names: str) -> bool:
    """Whether it is a subclass or an instance of one of a package's classes, without importing the package."""
    classes = (given if isinstance(given, type) else type(given)).__mro__
    return any(each.__name__ in names and each.__module__.partition(".")[0] == package for each in classes)


def named_calls(turn: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
    """Each tool call's id, name and arguments."""
    return [(call.get("id") or "", *name_and_arguments(call)) for call in tool_calls(turn)]
