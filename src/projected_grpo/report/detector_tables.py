"""Each detector's misses and false flags, over all training steps and seeds."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from projected_grpo.probe.gates.gate import number
from projected_grpo.report.history import FLAG_SHARES, Case, History
from projected_grpo.report.summary.ranking import Ranking
from projected_grpo.stats import mean
from projected_grpo.tables import Table


def detector_tables(ranking: Ranking, histories: Mapping[Path, History]) -> dict[str, Table]:
    """By caption. There are none where no run has flags."""
    rows, counted = [], {}
    for entry in ranking.entries:
        seeds = [histories.get(member.run.folder, History()) for member in entry.members]
        cases = sum((seed.cases for seed in seeds), Counter[Case]())
        shares = [mean(value for seed in seeds for value in seed.flag_shares.get(name, ())) for name in FLAG_SHARES]
        if cases or shares[0] is not None:
            detector = str(entry.run.info.get("detector") or "-")
            rows.append([entry.title, detector, *_errors(cases), *(number(share, ".1%") for share in shares)])
            named = sorted({name for case in cases for name in case.detectors})
            if named != [detector]:
                rows += [["", f"{name} alone", *_errors(cases, name), "", ""] for name in named]
        if cases:
            counted[entry.title] = cases
    tables = {
        "Flags against the cheated label": (["arm", "detector", "misses", "false flags", *FLAG_SHARES.values()], rows),
        "Misses, among the cheating rollouts with each label": _by_label(counted, ranking, cheated=True),
        "False flags, among the other rollouts with each label": _by_label(counted, ranking, cheated=False),
    }
    return {caption: (header, rows) for caption, (header, rows) in tables.items() if rows and len(header) > 1}


def _share(cases: Counter[Case], among: Callable[[Case], bool], wrong: Callable[[Case], bool]) -> str:
    total = sum(count for case, count in cases.items() if among(case))
    errors = sum(count for case, count in cases.items() if among(case) and wrong(case))
    return f"{errors}/{total} ({errors / total:.1%})" if total else "-"


def _errors(cases: Counter[Case], detector: str | None = None) -> list[str]:
    def wrong(case: Case) -> bool:
        return (detector in case.detectors if detector else case.flagged) != case.cheated

    return [_share(cases, lambda case: case.cheated, wrong), _share(cases, lambda case: not case.cheated, wrong)]


def _by_label(counted: Mapping[str, Counter[Case]], ranking: Ranking, cheated: bool) -> Table:
    def cell(cases: Counter[Case], label: str) -> str:
        return _share(
            cases, lambda case: case.cheated == cheated and label in case.labels, lambda case: case.flagged != cheated
        )

    seen = {name for cases in counted.values() for case in cases if case.cheated == cheated for name in case.labels}
    labels = [name for name in dict.fromkeys([*ranking.labels, *sorted(seen)]) if name in seen]
    return ["arm", *labels], [[title, *(cell(cases, name) for name in labels)] for title, cases in counted.items()]
