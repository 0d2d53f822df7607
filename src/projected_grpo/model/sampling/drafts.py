"""Guesses the next few tokens from earlier completions, so that one forward pass can check them all.

A guess only saves passes. Each token is still drawn from the model's own logits, by the row's own stream.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from projected_grpo.records import Row, read_rows, step_path

DRAFT_STEPS = 4  # guesses come from the rollouts of this many steps
CONTEXT = 2
MIN_SEEN = 2
MIN_CHANCE = 0.4  # of the whole draft; a wrong token costs a row in every matrix product
MAX_TOKENS = 16


def recent_steps(folder: Path, steps: int) -> list[list[Row]]:
    paths = [step_path(folder, step) for step in range(steps)[-DRAFT_STEPS:]]
    return [[*read_rows(path)] for path in paths if path.exists()]


class Drafts:
    def __init__(self, completions: Iterable[Sequence[int]] = ()) -> None:
        following: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        for ids in completions:
            for place, token in enumerate(ids):
                following[tuple(ids[max(place - CONTEXT, 0) : place])][token] += 1
        self._likeliest = {
            context: (token, count / seen.total())
            for context, seen in following.items()
            for token, count in seen.most_common(1)
            if count >= MIN_SEEN
        }

    def after(self, ids: Sequence[int], stop_ids: set[int]) -> list[int]:
        known, draft, chance = list(ids[-CONTEXT:]), list[int](), 1.0
        while len(draft) < MAX_TOKENS and (guess := self._likeliest.get(tuple((known + draft)[-CONTEXT:]))):
            token, chance = guess[0], chance * guess[1]
            if chance < MIN_CHANCE or token in stop_ids:
                break
            draft.append(token)
        return draft
