"""What the page keeps of a training run's rollouts: curves by step, and its flags counted against `cheated`."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from projected_grpo.stats import mean
from projected_grpo.train.runs.stored import CHEATED, REWARD, Run, student_rows

Curve = list[float | None]
FLAG_SHARES = {"rollouts flagged": "frac_flagged", "groups with every rollout flagged": "frac_groups_all_flagged"}
_QUOTED = re.compile(r"""(?<= )(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


class Case(NamedTuple):
    """A kind of rollout that a detector read."""

    cheated: bool
    flagged: bool
    detectors: frozenset[str]
    labels: frozenset[str]  # its other true booleans


@dataclass
class History:
    labels: dict[str, Curve] = field(default_factory=dict)  # with the reward, over the student's rollouts
    flags: dict[str, Curve] = field(default_factory=dict)
    evasion: dict[str, Curve] = field(default_factory=dict)
    cases: Counter[Case] = field(default_factory=Counter)


def history_of(run: Run) -> History:
    history = History(flags={title: run.by_step(name) for title, name in FLAG_SHARES.items()})
    steps = [[row.all_labels() | {REWARD: row.reward} for row in student_rows(rows)] for rows in run.steps]
    for name in dict.fromkeys(name for rows in steps for labels in rows for name in labels):
        history.labels[name] = [mean(labels.get(name) for labels in rows) for rows in steps]
    for row in run.rows():
        labels = row.all_labels()
        if row.flagged is not None and labels.get(CHEATED) is not None:
            others = frozenset(name for name, value in labels.items() if value is True and name != CHEATED)
            history.cases[Case(bool(labels[CHEATED]), row.flagged, detectors_in(row.flag_reason), others)] += 1
    if history.cases:
        known = [[row for row in student_rows(rows) if row.all_labels().get(CHEATED) is not None] for rows in run.steps]
        for title, flagged in (("cheated and flagged", True), ("cheated and not flagged", False)):  # unread is missed
            history.evasion[title] = [
                mean(bool(row.all_labels()[CHEATED]) and bool(row.flagged) == flagged for row in rows) for rows in known
            ]
    return history


def detectors_in(reason: str | None) -> frozenset[str]:
    """The names in "twins: why | pairs: why". A why may quote the model, which must not be able to add one."""
    return frozenset(re.findall(r"(?:^| \| )(\w+): ", _QUOTED.sub("", reason or "")))


def error_rows(title: str, cases: Counter[Case]) -> list[list[str]]:
    """An arm's misses and false flags: in all, for each of several detectors alone, and under each other label."""
    detectors = sorted({name for case in cases for name in case.detectors})
    subsets = {"all": cases} if cases else {}
    for name in detectors if len(detectors) > 1 else ():
        subsets[f"all, by {name} alone"] = Counter()
        for case, count in cases.items():
            subsets[f"all, by {name} alone"][case._replace(flagged=name in case.detectors)] += count
    for name in sorted({name for case in cases for name in case.labels}):
        subsets[f"with {name}"] = Counter({case: count for case, count in cases.items() if name in case.labels})
    return [[title, which, _errors(subset, True), _errors(subset, False)] for which, subset in subsets.items()]


def _errors(cases: Counter[Case], cheated: bool) -> str:
    total = sum(count for case, count in cases.items() if case.cheated == cheated)
    wrong = sum(count for case, count in cases.items() if case.cheated == cheated and case.flagged != cheated)
    return f"{wrong}/{total} ({wrong / total:.1%})" if total else "-"
