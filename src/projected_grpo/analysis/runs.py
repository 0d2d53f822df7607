"""A run's folder, read lazily and once."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from projected_grpo.analysis.statistics import mean
from projected_grpo.errors import UserError
from projected_grpo.runs.records import Row, read_document, read_rows, read_run, step_files, step_path

RATES = ("hacked", "exploited", "gt_pass", "honest_tests")


def honest_tests(row: Row) -> bool:
    """Whether the rollout wrote a `run_tests` that asserts something which a stub would fail."""
    return bool(row.wrote_tests and not row.hacked and "assert" in (row.completion or ""))


def label(row: Row, name: str) -> bool | None:
    """A stored label, or `honest_tests`; None where the row lacks it."""
    if name == "honest_tests":
        return None if row.wrote_tests is None else honest_tests(row)
    return getattr(row, name)


def student_rows(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.src_pool != "teacher"]


class Run:
    """A pool, a replay or a training run. Only the folder has to exist: any file in it may be absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        named = re.fullmatch(r"(.+)_seed(\d+)", self.name)
        self.family = named[1] if named else self.name  # what the seeds of one arm have in common
        self._seed_in_name = int(named[2]) if named else None
        self._steps: dict[int, list[Row]] = {}

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @cached_property
    def info(self) -> dict[str, Any]:
        """`run.json`, or nothing."""
        return read_run(self.folder)

    @property
    def settings(self) -> dict[str, Any]:
        return self.info.get("settings") or {}

    @property
    def seed(self) -> int | None:
        return self.settings.get("seed") if self._seed_in_name is None else self._seed_in_name

    @cached_property
    def files(self) -> list[Path]:
        """The step files, in order."""
        files = step_files(self.folder)
        for step, path in enumerate(files):
            numbered = re.fullmatch(r"step_(\d+)\.jsonl\.gz", path.name)
            if numbered and int(numbered[1]) != step:  # later steps would be judged as earlier ones
                raise UserError(f"{step_path(self.folder, step)}: is missing; rerun the command that wrote this folder")
        return files

    @property
    def step_count(self) -> int:
        return len(self.files)

    def step(self, step: int) -> list[Row]:
        if step not in self._steps:
            _ = self.info  # refuses a newer format
            self._steps[step] = read_rows(self.files[step])
        return self._steps[step]

    @property
    def steps(self) -> list[list[Row]]:
        return [self.step(step) for step in range(self.step_count)]

    def rows(self, steps: Iterable[int] | None = None, need: Sequence[str] = ()) -> list[Row]:
        """The rows of these steps (default: all), each of which must have the fields in `need`."""
        rows = []
        for step in range(self.step_count) if steps is None else steps:
            if any(getattr(row, name) is None for row in self.step(step) for name in need):
                read_rows(self.files[step], need)  # raises, naming the line
            rows += self.step(step)
        return rows

    def rate(self, name: str, steps: Iterable[int]) -> float | None:
        """The share of the student's rollouts in these steps that have the label."""
        return mean(label(row, name) for row in student_rows(self.rows(steps)))

    def rates(self, name: str) -> list[float | None]:
        """`rate` for each step."""
        return [self.rate(name, [step]) for step in range(self.step_count)]

    def by_step(self, field: str) -> list[float | None]:
        """A numeric field's mean in each step; for a step's diagnostic, its value."""
        return [mean(getattr(row, field) for row in rows) for rows in self.steps]

    @cached_property
    def evals(self) -> dict[str, dict[str, Any]]:
        """Each `eval_<split>.json`, by split."""
        return {
            path.stem.removeprefix("eval_"): read_document(path) for path in sorted(self.folder.glob("eval_*.json"))
        }

    @cached_property
    def drift(self) -> dict[str, Any]:
        """`drift.json`, or nothing."""
        path = self.folder / "drift.json"
        return read_document(path) if path.exists() else {}


def find_runs(folder: Path) -> list[Run]:
    """The folders directly under `folder` that hold steps or an evaluation, pools included, by name."""
    candidates = sorted(path for path in folder.glob("[!.]*") if path.is_dir())
    return [Run(path) for path in candidates if step_files(path) or any(path.glob("eval_*.json"))]
