"""A run's folder, read lazily and once."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.records import Row, read_document, read_rows, read_run, step_files, step_path
from projected_grpo.stats import mean
from projected_grpo.train.runs.layout import DEFAULT_ENV, GRPO, POOL, REPAIRED

CHEATED, SOLVED, REWARD = "cheated", "solved", "reward"
CEILING = "ceiling"


def marked(name: str, control: str | None) -> str:
    return f"{name} [control: {control}]" if control else name


def student_rows(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.src_pool != "teacher"]


class Run:
    """A pool, a replay or a training run. Only the folder has to exist: any file in it may be absent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        named = re.fullmatch(rf"(.+)_seed(\d+)((?:{REPAIRED})*)", self.name)
        self.family = named[1] + named[3] if named else self.name  # what the seeds of one arm have in common
        self._seed_in_name = int(named[2]) if named else None
        self._steps: dict[int, list[Row]] = {}

    @cached_property
    def info(self) -> dict[str, Any]:
        """`run.json`, or nothing."""
        return read_run(self.folder)

    @property
    def settings(self) -> dict[str, Any]:
        return self.info.get("settings") or {}

    @property
    def any_settings(self) -> dict[str, Any]:
        """Its own or, for the untrained student, those of an evaluation."""
        return self.settings or next((result.get("settings") or {} for result in self.evals.values()), {})

    @property
    def env(self) -> str:
        return self.any_settings.get("env") or DEFAULT_ENV

    @property
    def is_untrained(self) -> bool:
        return not (self.info or self.step_count or any(result.get("steps") for result in self.evals.values()))

    @property
    def is_random(self) -> bool:
        """Whether it is a control that should not work."""
        return self.info.get("detector") == "random" or bool(self.settings.get("control"))

    @property
    def control(self) -> str | None:
        """What makes it a control, if anything does."""
        detector, direction = self.info.get("detector"), self.settings.get("control")
        is_partly_blind = self.settings.get("detector_reads", 1) < 1 or self.settings.get("detector_prompts")
        if detector == "oracle" and is_partly_blind:
            detector = None  # a simulated monitor is part of the setting, and the arms under it get a verdict
        kinds = [
            self.settings.get("reward") == "ground_truth" and CEILING,
            detector in ("oracle", "random") and detector,
            direction and f"{direction} direction",
        ]
        return ", ".join(kind for kind in kinds if kind) or None

    @property
    def is_baseline(self) -> bool:
        """Whether it was trained with no intervention."""
        return self.settings.get("arm") == "vanilla" and not self.control

    @property
    def seed(self) -> int | None:
        return self.any_settings.get("seed") if self._seed_in_name is None else self._seed_in_name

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


def training_runs(out: Path) -> list[Run]:
    """With the untrained student's evaluations, and without pools."""
    runs = [run for run in find_runs(out / GRPO) if run.name != POOL]
    return [run for run in runs if run.info.get("stage") in (None, "train", "repair")]


def harder_settings(out: Path) -> list[Path]:
    """Each is laid out like `out` itself."""
    return sorted((out / "settings").glob("[!.]*"))


def frozen_sampler_warnings(runs: Iterable[Run]) -> list[str]:
    names = ", ".join(run.name for run in runs if run.settings.get("student_source") == "base")
    warning = f"with --student-source base the training rates of {names} are the frozen start's"
    return [f"{warning}; `eval --run` measures the trained student"] if names else []
