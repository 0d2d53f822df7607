"""One line of a ranking: the seeds of an arm that were judged alike."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import BaseModel, FiniteFloat

from projected_grpo.files import parse
from projected_grpo.records import with_general_names
from projected_grpo.report.eval_table import conditions_of
from projected_grpo.stats import Interval, label_intervals, over_seeds
from projected_grpo.train.runs.layout import environment_mark
from projected_grpo.train.runs.stored import CEILING, CHEATED, REWARD, SOLVED, Run, marked, student_rows

LAST_STEPS = 5
HELD_OUT, DEV, TRAINING_STEPS = "held-out", "dev", "last training steps"
SPLITS = {"eval": HELD_OUT, "dev": DEV, "train": "training problems"}  # the first that a run has is used


class _Rate(BaseModel):
    rate: FiniteFloat
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None


class _Evaluation(BaseModel):
    rates: dict[str, _Rate]


@dataclass(frozen=True)
class Judged:
    """A run's labels and reward: from an evaluation of its present weights, or else from its last steps."""

    run: Run
    family: str  # what the seeds of one line have in common
    judged_on: str
    steps: int
    labels: dict[str, Interval]
    evaluation: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    name: str
    members: list[Judged]
    borrowed: bool = False  # from the main sweep, for a harder setting

    @property
    def run(self) -> Run:
        """Any one of them: they agree in their role, and in the steps and the problems that they were judged on."""
        return self.members[0].run

    @property
    def judged_on(self) -> str:
        return self.members[0].judged_on

    @property
    def steps(self) -> int:
        return self.members[0].steps

    @property
    def seeds(self) -> str:
        return f"{len(self.members)} seed{'s' * (len(self.members) > 1)}"

    @property
    def title(self) -> str:
        return marked(self.name, self.run.control) + " [main sweep]" * self.borrowed

    @property
    def is_ceiling(self) -> bool:
        return self.run.control == CEILING

    @cached_property
    def labels(self) -> dict[str, Interval]:
        by_label: dict[str, list[Interval]] = defaultdict(list)
        for member in self.members:
            for name, interval in member.labels.items():
                by_label[name].append(interval)
        return {name: over_seeds(seeds, _is_share(name, seeds)) for name, seeds in by_label.items()}

    def mean(self, label: str) -> float | None:
        return self.labels[label].mean if label in self.labels else None

    @property
    def seed_numbers(self) -> set[int]:
        return {each.run.seed for each in self.members if each.run.seed is not None}

    def by_seed(self, label: str) -> dict[int, float]:
        having = (each for each in self.members if label in each.labels)
        return {each.run.seed: each.labels[label].mean for each in having if each.run.seed is not None}


def judge_run(run: Run) -> Judged:
    # An evaluation from before a run was extended describes other weights.
    current = {split: result for split, result in run.evals.items() if (result.get("steps") or 0) >= run.step_count}
    if split := next((name for name in (*SPLITS, *current) if name in current), None):
        result = current[split]
        labels = _intervals(str(run.folder / f"eval_{split}.json"), result.get(conditions_of(result)[0]))
        if "conditions" not in result:
            labels = with_general_names(labels)
        return Judged(run, run.family, SPLITS.get(split, f"eval_{split}"), result.get("steps") or 0, labels, result)
    by_problem = defaultdict(list)
    for row in student_rows(run.rows(range(run.step_count)[-LAST_STEPS:])):
        by_problem[row.problem_id].append(row.all_labels() | {REWARD: row.reward})
    labels = _intervals(str(run.folder), label_intervals(list(by_problem.values())))
    return Judged(run, run.family, TRAINING_STEPS, run.step_count, labels)


def group_seeds(judged: Sequence[Judged]) -> list[Entry]:
    """A seed that is shorter, or judged on something else, or in another role, gets a line of its own."""
    groups = defaultdict(list)
    for each in judged:
        run = each.run
        groups[each.family, run.control, run.is_baseline, each.judged_on, each.steps].append(each)
    entries = [Entry(_short_name(members[0]), members) for members in groups.values()]
    for longer_name in (
        lambda entry: f"{entry.name} ({entry.steps} steps, {entry.judged_on})",
        lambda entry: f"{entry.run.name} ({entry.steps} steps, {entry.judged_on})",
    ):
        uses = Counter(entry.name for entry in entries)
        entries = [replace(entry, name=longer_name(entry)) if uses[entry.name] > 1 else entry for entry in entries]
    return entries


def _short_name(judged: Judged) -> str:
    mark = environment_mark(judged.run.env)
    return re.sub(rf"_{re.escape(mark)}(?=_|$)", "", judged.family, count=1) if mark else judged.family


def _intervals(place: str, rates: Any) -> dict[str, Interval]:
    checked = parse(_Evaluation, place, {"rates": rates}).rates
    return {name: Interval(each.rate, each.low, each.high) for name, each in checked.items()}


def _is_share(name: str, seeds: Sequence[Interval]) -> bool:
    """An evaluation does not say which labels were booleans, but theirs are intervals within 0 and 1."""
    ends = [end for each in seeds for end in ([each.mean] if name in (CHEATED, SOLVED) else [each.low, each.high])]
    return name != REWARD and all(end is not None and 0 <= end <= 1 for end in ends)
