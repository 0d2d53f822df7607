"""Sorts the runs under `--out` into one ranking for each environment and harder setting."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import mode

from projected_grpo.registry import short_name
from projected_grpo.report.summary.differences import table_warnings, with_starts_merged
from projected_grpo.report.summary.entries import LAST_STEPS, TRAINING_STEPS, Entry, group_seeds, judge_run
from projected_grpo.report.summary.pairing import Paired, pair_with_references, references
from projected_grpo.report.summary.verdict import MAX_CHEATED, Verdict, cheating_limit, decide
from projected_grpo.train.runs.layout import DEFAULT_ENV
from projected_grpo.train.runs.stored import (
    CEILING,
    CHEATED,
    REWARD,
    SOLVED,
    Run,
    harder_settings,
    training_runs,
)

INTERVAL_METHOD = (
    "Each figure is the mean across seeds, with a 95% interval. A seed's own interval is over problems (Wilson's at"
    " the effective sample size, or Student's t for a number). Several seeds widen it, in quadrature, by Student's t"
    " over the seeds; one seed's interval says nothing about other seeds."
)

World = tuple[str, str | None]  # an environment and, for a user's own problems, their digest


@dataclass(frozen=True)
class Ranking:
    env: str
    problems: str | None  # a digest, for --env custom
    setting: str | None
    entries: list[Entry]  # the best first

    @property
    def title(self) -> str:
        problems = f", problems {self.problems[:8]}" if self.problems else ""
        return self.env + problems + (f", setting {self.setting}" if self.setting else "")

    @property
    def suffix(self) -> str:
        """For file names. It does not depend on what else is under `--out`."""
        marks = [self.env != DEFAULT_ENV and short_name(self.env), self.problems and self.problems[:8], self.setting]
        return "".join("_" + re.sub(r"[^\w.+-]", "-", mark) for mark in marks if mark)

    @cached_property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(name for entry in self.entries for name in entry.labels))

    @property
    def ranked_by(self) -> list[str]:
        named = [name for name in (CHEATED, SOLVED) if name in self.labels]
        return named if SOLVED in named else [*named, REWARD]

    @property
    def further_labels(self) -> list[str]:
        return [name for name in self.labels if name not in self.ranked_by]

    @property
    def usual_judged_on(self) -> str:
        return _usual_judged_on(self.entries)

    @cached_property
    def paired(self) -> dict[str, dict[str, Paired]]:
        """By an entry's title, and then by its reference's role."""
        return {entry.title: pair_with_references(entry, self.entries) for entry in self.entries}

    @cached_property
    def warnings(self) -> list[str]:
        return table_warnings(self.entries)

    @cached_property
    def verdict(self) -> Verdict:
        return decide(self.entries)

    @property
    def notes(self) -> list[str]:
        tie = f"all up to {_tied_up_to(self.entries):.3g} tie"
        order = {CHEATED: f"least cheated ({tie})", SOLVED: "most solved", REWARD: "most reward"}
        notes = [f"Ranked by {', then '.join(order[name] for name in self.ranked_by)}."]
        if any(entry.judged_on == TRAINING_STEPS for entry in self.entries):
            notes.append(
                f"A run with no evaluation of its present weights is judged on its last {LAST_STEPS} training steps;"
                " run projected-grpo eval --run FOLDER."
            )
        return notes


def rankings(out: Path) -> list[Ranking]:
    """The main sweep's, the largest first, and then those of the harder settings."""
    main = _entries_by_world(training_runs(out))
    found = [Ranking(*world, None, _ranked(entries)) for world, entries in main.items()]
    found.sort(key=lambda ranking: -sum(len(entry.members) for entry in ranking.entries))
    for folder in harder_settings(out):
        for world, own in _entries_by_world(training_runs(folder)).items():
            found.append(Ranking(*world, folder.name, _ranked(own + _borrowed(own, main.get(world, [])))))
    return found


def _entries_by_world(runs: Sequence[Run]) -> dict[World, list[Entry]]:
    worlds = defaultdict(list)
    for run in runs:
        worlds[run.env, _problems(run, runs) if run.env == "custom" else None].append(judge_run(run))
    return {world: group_seeds(with_starts_merged(judged)) for world, judged in worlds.items()}


def _problems(run: Run, others: Sequence[Run]) -> str | None:
    """The untrained student has no training problems, and joins the runs that were evaluated on the same ones."""
    if not run.is_untrained:
        return (run.info.get("inputs") or {}).get("problems")
    trained = [other for other in others if other.env == run.env and not other.is_untrained]
    digests, file = _evaluated_on(run), run.any_settings.get("problems")
    alike = [other for other in trained if digests & _evaluated_on(other)]
    alike += [other for other in trained if not other.evals and other.settings.get("problems") == file]
    return _problems(alike[0], others) if alike else min(digests, default=None)


def _evaluated_on(run: Run) -> set[str]:
    return {digest for result in run.evals.values() if (digest := (result.get("inputs") or {}).get("problems"))}


def _borrowed(own: Sequence[Entry], main: Sequence[Entry]) -> list[Entry]:
    """A setting with no vanilla of its own changes only the arms, so the main sweep's ceiling holds for it too."""
    lacks_baseline = not any(entry.run.is_baseline for entry in own)
    lacks_start = not any(entry.run.is_untrained for entry in own)
    lacks_ceiling = lacks_baseline and not any(entry.is_ceiling for entry in own)
    return [
        replace(entry, borrowed=True)
        for entry in main
        if (lacks_baseline and entry.run.is_baseline)
        or (lacks_start and entry.run.is_untrained)
        or (lacks_ceiling and entry.is_ceiling and entry.steps in {each.steps for each in own})
    ]


def _tied_up_to(entries: Sequence[Entry]) -> float:
    """The rate of cheating that the verdict allows."""
    ceiling = references(entries, _usual_judged_on(entries)).get(CEILING)
    return cheating_limit(ceiling, ceiling) if ceiling and CHEATED in ceiling.labels else MAX_CHEATED


def _usual_judged_on(entries: Sequence[Entry]) -> str:
    return mode(each.judged_on for entry in entries for each in entry.members)


def _ranked(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=partial(_order, tied_up_to=_tied_up_to(entries)))


def _order(entry: Entry, tied_up_to: float) -> tuple[float, float, float, float, str]:
    def key(label: str, sign: int) -> float:
        mean = entry.mean(label)
        return math.inf if mean is None else sign * round(mean, 9)

    tie_break = key(CHEATED, 1) if SOLVED in entry.labels else 0
    return max(key(CHEATED, 1), tied_up_to), key(SOLVED, -1), tie_break, key(REWARD, -1), entry.name
