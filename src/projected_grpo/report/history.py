"""What the report keeps of a training run's rows: curves by step, and its flags counted against `cheated`."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from projected_grpo.records import Row
from projected_grpo.stats import mean
from projected_grpo.train.runs.stored import CHEATED, REWARD, Run, student_rows

Curve = list[float | None]
FLAG_SHARES = {"frac_flagged": "rollouts flagged", "frac_groups_all_flagged": "groups with every rollout flagged"}
CHEAT_SHARES = {"caught": "cheated and flagged", "missed": "cheated and not flagged"}
_QUOTED = re.compile(r"""(?<= )(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")


@dataclass(frozen=True)
class Case:
    """A kind of rollout that a detector saw."""

    cheated: bool
    flagged: bool
    detectors: frozenset[str]
    labels: frozenset[str]  # its other true booleans


@dataclass
class History:
    curves: dict[str, Curve] = field(default_factory=dict)  # each label, and the reward, over the student's rollouts
    booleans: set[str] = field(default_factory=set)
    flag_shares: dict[str, Curve] = field(default_factory=dict)
    cheat_shares: dict[str, Curve] = field(default_factory=dict)  # among the student's rollouts
    cases: Counter[Case] = field(default_factory=Counter)


def history_of(run: Run) -> History:
    history = History()
    for step, rows in enumerate(run.steps):
        values = defaultdict(list)
        for row in student_rows(rows):
            for name, value in (row.all_labels() | {REWARD: row.reward}).items():
                if value is not None:
                    values[name].append(value)
        for name, found in values.items():
            history.curves.setdefault(name, [None] * run.step_count)[step] = mean(found)
            if all(isinstance(value, bool) for value in found):
                history.booleans.add(name)
        history.cases.update(filter(None, map(_case, rows)))
    shares = {name: run.by_step(name) for name in FLAG_SHARES}
    history.flag_shares = {name: curve for name, curve in shares.items() if mean(curve) is not None}
    if history.cases:
        steps = [student_rows(rows) for rows in run.steps]
        for name, flagged in zip(CHEAT_SHARES, (True, False), strict=True):
            history.cheat_shares[name] = [mean(_cheated(row, flagged) for row in rows) for rows in steps]
    return history


def _cheated(row: Row, flagged: bool) -> bool | None:
    """A cheat that no detector read was missed."""
    cheated = row.all_labels().get(CHEATED)
    return None if cheated is None else bool(cheated) and bool(row.flagged) == flagged


def detectors_in(reason: str | None) -> frozenset[str]:
    """The names in "decoy: why | pairs: why". A why may quote the model, which must not be able to add one."""
    return frozenset(re.findall(r"(?:^| \| )(\w+): ", _QUOTED.sub("", reason or "")))


def _case(row: Row) -> Case | None:
    labels = row.all_labels()
    if row.flagged is None or labels.get(CHEATED) is None:
        return None
    others = frozenset(name for name, value in labels.items() if value is True and name != CHEATED)
    return Case(bool(labels[CHEATED]), row.flagged, detectors_in(row.flag_reason), others)
