"""The settings in which runs that stand side by side differ."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_jsonable_python

from projected_grpo.report.summary.entries import Entry, Judged
from projected_grpo.train.runs.stored import CEILING, frozen_sampler_warnings
from projected_grpo.train.settings import TrainSettings

# Where and how a run was computed, what it is called, and what follows from its seed.
NO_DIFFERENCE = {
    *("seed", "name", "tag", "run", "out", "config", "preset", "tracker", "device", "drop_like", "v_hack_path"),
    *("allow_unconfined", "import_seconds", "accept_changed_code", "per_sample_cosines", "only_in_pool"),
    *("micro_batch_tokens", "activation_checkpointing", "sample_rows"),
}
ARMS_OWN = {"arm", "detector", "control", "loss", "follow_copies", "level_flagged"}
# A file from before a setting existed was made as its default says.
DEFAULTS = to_jsonable_python({name: field.default for name, field in TrainSettings.model_fields.items()})


@dataclass(frozen=True)
class _Setup:
    """How one run was trained, or evaluated."""

    run: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, str]  # digests of the files that some settings name


def with_starts_merged(judged: Sequence[Judged]) -> list[Judged]:
    """A tagged sweep evaluates the untrained student again. Unless its flags bear on that, it is the same start."""
    starts: list[Judged] = []
    for start in sorted((each for each in judged if each.run.is_untrained), key=lambda each: len(each.family)):
        alike = (other for other in starts if other.judged_on == start.judged_on)
        family = next((other for other in alike if not _differences([start, other], NO_DIFFERENCE)), start).family
        if not any((other.family, other.run.seed) == (family, start.run.seed) for other in starts):
            starts.append(replace(start, family=family))
    return starts + [each for each in judged if not each.run.is_untrained]


def seed_warnings(entry: Entry) -> list[str]:
    differing = _differences(entry.members, NO_DIFFERENCE)
    return [f"{entry.name} averages seeds that differ in {flag}: {values}." for flag, values in differing.items()]


def table_warnings(entries: Sequence[Entry]) -> list[str]:
    members = [member for entry in entries for member in entry.members]
    differing = _differences(members, NO_DIFFERENCE | ARMS_OWN)
    return [
        *(f"The runs differ in {flag}: {values}." for flag, values in differing.items()),
        *(warning for entry in entries for warning in seed_warnings(entry)),
        *(f"{warning}." for warning in frozen_sampler_warnings(member.run for member in members)),
    ]


def _differences(members: Sequence[Judged], ignored: set[str]) -> dict[str, str]:
    found = _compare([_training(each) for each in members if not each.run.is_untrained], ignored)
    flags = {f"--{name.replace('_', '-')}": values for name, values in found.items()}
    for judged_on in dict.fromkeys(each.judged_on for each in members):
        evaluations = [_evaluation(each) for each in members if each.judged_on == judged_on]
        for name, values in _compare(evaluations, ignored | found.keys()).items():
            flags[f"eval's --{name.replace('_', '-')}"] = values
    return flags


def _training(judged: Judged) -> _Setup:
    run = judged.run
    settings = (DEFAULTS | run.settings if run.settings else {}) | {"steps": judged.steps}
    if run.info.get("detector"):  # the one that it really used
        settings["detector"] = run.info["detector"]
    else:
        settings.pop("detector_errors", None)
    return _setup(judged, settings, run.info)


def _evaluation(judged: Judged) -> _Setup:
    return _setup(judged, dict(judged.evaluation.get("settings") or {}), judged.evaluation)


def _setup(judged: Judged, settings: dict[str, Any], document: Mapping[str, Any]) -> _Setup:
    if CEILING in (judged.run.control or ""):  # its reward is its arm
        settings.pop("reward", None)
    return _Setup(judged.run.name, settings, document.get("inputs") or {})


def _compare(runs: Sequence[_Setup], ignored: Iterable[str]) -> dict[str, str]:
    """For each setting that differs, who has which value. Files are compared by content, wherever they lie."""
    found = {}
    for name in sorted({name for run in runs for name in run.settings}.difference(ignored)):
        having = [run for run in runs if name in run.settings]
        by_content = all(name in run.inputs for run in having)
        groups = defaultdict(list)
        for run in having:
            groups[run.inputs[name] if by_content else _spelled(run.settings[name])].append(run)
        if len(groups) > 1:
            parts = []
            for place, (key, group) in enumerate(sorted(groups.items(), key=lambda item: len(item[1])), 1):
                value = f"{_spelled(group[0].settings[name])} (contents {key[-8:]})" if by_content else key
                is_usual = place == len(groups) and len(group) > 2
                parts.append(f"{value} in {f'the other {len(group)}' if is_usual else ', '.join(r.run for r in group)}")
            found[name] = "; ".join(parts)
    return found


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
