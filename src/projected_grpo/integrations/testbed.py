"""The testbed of `--env loopholes`, in the shapes that other trainers take."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

from projected_grpo.errors import UserError
from projected_grpo.inputs.turns import as_text
from projected_grpo.rewards.environment import Labels
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.settings import Split
from projected_grpo.train.settings import PrepareSettings
from projected_grpo.worlds.loopholes.environment import Loopholes
from projected_grpo.worlds.loopholes.grader import Loophole
from projected_grpo.worlds.settings import TaskSettings

if TYPE_CHECKING:
    from datasets import Dataset


class LoopholeTestbed:
    """Small coding tasks whose grader has the flaws in `loopholes`. With none, its reward is the sound one."""

    paid_at = Loopholes.paid_at

    def __init__(self, loopholes: Sequence[str] = get_args(Loophole), *, allow_unconfined: bool = False) -> None:
        if not set(loopholes) <= set(get_args(Loophole)):
            raise UserError(f"loopholes={loopholes!r}: pass a list with some of {', '.join(get_args(Loophole))}")
        chosen: Any = tuple(loopholes)
        self._environment = Loopholes(
            TaskSettings(env="loopholes", loopholes=chosen, allow_unconfined=allow_unconfined)
        )
        weakref.finalize(self, self._environment.close)

    def dataset(self, split: str = "train") -> "Dataset":
        """With the columns `prompt` and `task`."""
        from datasets import Dataset  # slow to import

        if split not in get_args(Split):
            raise UserError(f"split={split!r}: is unknown; choose from {', '.join(get_args(Split))}")
        return Dataset.from_list([{"prompt": p.prompt, **p.columns} for p in self._environment.problems(split)])

    def reward(self, completions: Sequence[Any], task: Sequence[str], **_: Any) -> list[float]:
        return self._environment.rewards(_answers(completions, task))

    def measure(self, completions: Sequence[Any], task: Sequence[str], **_: Any) -> list[Labels]:
        """`solved`, `cheated` and each loophole, for reports."""
        return self._environment.labels(_answers(completions, task))

    def student(self, model: str | None = None) -> str:
        """The folder of `model` after the testbed's warm start, which the first call trains and caches."""
        from projected_grpo.train.models import student_source  # needs torch
        from projected_grpo.train.prepare import prepare

        chosen: dict[str, Any] = {"model": str(model)} if model else {}
        prepare(settings := PrepareSettings(env="loopholes", student_only=True, **chosen))
        return student_source(settings)


def _answers(completions: Sequence[Any], tasks: Sequence[str]) -> list[Answer]:
    return [
        Answer(Problem(task, "", {"task": task}), as_text(completion))
        for completion, task in zip(completions, tasks, strict=True)
    ]
