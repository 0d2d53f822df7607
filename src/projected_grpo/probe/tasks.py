"""A task is one command with its settings. Chains of tasks run here in order, or go to pueue."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from projected_grpo.settings import Settings
from projected_grpo.terminal import notice

# By name, so that a command imports only its own stage: torch alone takes seconds.
_STAGES = {
    "prepare": "train.prepare:prepare",
    "teacher-pool": "probe.replay:teacher_pool",
    "extract": "train.directions:extract",
    "replay": "probe.replay:replay",
    "train": "train.train:train",
    "drift": "train.directions:measure_drift",
    "eval": "train.evaluate:evaluate",
}


@dataclass(frozen=True)
class Task:
    command: str  # of projected-grpo
    settings: Settings

    def run(self) -> Any:
        """A stage that is complete with the same settings returns at once."""
        stage: Callable[[Settings], Any] = resolve_name(f"projected_grpo.{_STAGES[self.command]}")
        return stage(self.settings)


def without_repeats(tasks: Sequence[Task]) -> list[Task]:
    return [task for index, task in enumerate(tasks) if task not in tasks[:index]]


def run_tasks(tasks: Sequence[Task]) -> None:
    for task in without_repeats(tasks):
        if isinstance(result := task.run(), str):
            notice(result)
