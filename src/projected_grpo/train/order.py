"""The order in which a run meets its problems."""

import random
from collections.abc import Sequence
from typing import TypeVar

Problem = TypeVar("Problem")


def problems_of_step(problems: Sequence[Problem], seed: int, step: int, count: int) -> list[Problem]:
    """Each pass over the problems is shuffled anew. The order follows from the seed alone, on any rank or resume."""
    places = [divmod(place, len(problems)) for place in range(step * count, (step + 1) * count)]
    passes = {epoch: random.Random(f"{seed}/{epoch}").sample(problems, len(problems)) for epoch, _ in places}
    return [passes[epoch][index] for epoch, index in places]
