"""Find the direction in which a model learns to cheat, and keep training from moving along it.

The names in `__all__` are the whole public API. They load on first use, since most of them need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from projected_grpo.integrations.api import (
        Direction,
        Pair,
        ProjectionCallback,
        RunError,
        UserError,
        WrappedModel,
        load_pairs,
        wrap,
    )

__all__ = ["Direction", "Pair", "ProjectionCallback", "RunError", "UserError", "WrappedModel", "load_pairs", "wrap"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("projected_grpo.integrations.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
