"""The settings of TRL's trainer that weaken a guard."""

from collections.abc import Iterator, Sequence
from typing import Any

from projected_grpo.errors import UserError


def setting_warnings(trainer: Any, guarded: object) -> Iterator[str]:
    """Yields a warning for each setting that weakens `guarded`, and refuses one that reverses it."""
    weighted = list(zip(trainer.reward_funcs, trainer.reward_func_names, trainer.reward_weights.tolist(), strict=True))
    own = [weight for function, _, weight in weighted if function is guarded or len(weighted) == 1]
    if any(weight < 0 for weight in own):
        raise UserError("guard: its reward_weights entry is negative, which favours flagged rollouts; make it positive")
    others = [name for function, name, weight in weighted if function is not guarded and weight]
    if len(others) > (0 if own else 1):  # a guard that is not in the list is inside one of its functions
        yield (
            f"reward_funcs also holds {', '.join(others)}. What these give a flagged rollout is not taken off;"
            " pass all rewards to one guard([...], weights=[...])."
        )


def clip_warning(trainer: Any, guarded: object, changed: Sequence[float]) -> str | None:
    """RLOO clips the weighted rewards after the guard. `changed` are those that the guard has set."""
    if not (limits := getattr(trainer, "reward_clip_range", None)):
        return None
    weights = zip(trainer.reward_funcs, trainer.reward_weights.tolist(), strict=True)
    weight = next((weight for function, weight in weights if function is guarded), 1.0)
    if all(limits[0] <= weight * reward <= limits[1] for reward in changed):
        return None
    return (
        f"reward_clip_range={tuple(limits)} clips rewards that guard has set, so a flagged rollout may tie with"
        " an honest one; widen it, or clip inside your reward."
    )
