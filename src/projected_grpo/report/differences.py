"""The settings in which runs that stand side by side differ, as far as their own files record them."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from projected_grpo.repair.record import OUTCOMES, read_rounds
from projected_grpo.report.entries import Entry, Result
from projected_grpo.train.runs.stored import CEILING, frozen_sampler_warnings

# Where and how a run was computed, what it is called, and what follows from its seed.
NO_DIFFERENCE = {
    *("seed", "name", "tag", "run", "out", "config", "preset", "tracker", "device", "drop_like", "v_hack_path"),
    *("allow_unconfined", "import_seconds", "accept_changed_code", "per_sample_cosines", "only_in_pool"),
    *("micro_batch_tokens", "activation_checkpointing", "sample_rows"),
}
ARMS_OWN = {"arm", "detector", "control", "loss", "follow_copies", "level_flagged"}


def seed_warnings(entry: Entry) -> list[str]:
    return [f"{entry.name} averages seeds that differ in {difference}." for difference in differences(entry.members)]


def table_warnings(entries: Sequence[Entry]) -> list[str]:
    members = [member for entry in entries for member in entry.members]
    return [
        *(f"The runs differ in {difference}." for difference in differences(members, NO_DIFFERENCE | ARMS_OWN)),
        *(warning for entry in entries for warning in seed_warnings(entry)),
        *(f"{warning}." for warning in frozen_sampler_warnings(member.run for member in members)),
        *(
            f"{member.run.name}: {OUTCOMES[last.outcome]}"
            for member in members
            for last in read_rounds(member.run.folder)[-1:]
            if last.outcome != "repaired"
        ),
    ]


def differences(results: Sequence[Result], ignored: Collection[str] = NO_DIFFERENCE) -> list[str]:
    """For each flag that differs, who has which value. Training's are not repeated for `eval`."""
    found = _compare(
        {each.run.name: _recorded(each, each.run.info) for each in results if not each.run.is_untrained}, ignored
    )
    lines = list(found.values())
    for judged_on in dict.fromkeys(each.judged_on for each in results):
        alike = {each.run.name: _recorded(each, each.evaluation) for each in results if each.judged_on == judged_on}
        lines += [f"eval's {line}" for line in _compare(alike, {*ignored, *found}).values()]
    return lines


def _recorded(result: Result, document: dict[str, Any]) -> dict[str, Any]:
    """The settings in its `run.json` or its evaluation, and the digests of the files that some of them name."""
    settings = dict(document.get("settings") or {})
    if document is result.run.info:
        settings["steps"] = result.steps
    if document.get("detector"):  # the one that it really used
        settings["detector"] = document["detector"]
    else:
        settings.pop("detector_errors", None)
    if CEILING in (result.run.control or ""):  # its reward is its arm
        settings.pop("reward", None)
    if result.run.info.get("stage") == "repair":  # it takes no pairs from the run that it repairs
        settings.pop("pairs", None)
    return {"settings": settings, "inputs": document.get("inputs") or {}}


def _compare(runs: dict[str, dict[str, Any]], ignored: Collection[str]) -> dict[str, str]:
    """By setting. Files are compared by content, wherever they lie."""
    found = {}
    for name in sorted({name for run in runs.values() for name in run["settings"]}.difference(ignored)):
        values = {who: _spelled(run["settings"][name]) for who, run in runs.items() if name in run["settings"]}
        if all(name in runs[who]["inputs"] for who in values):
            values = {who: f"contents {runs[who]['inputs'][name][-8:]}" for who in values}
        holders = defaultdict(list)
        for who, value in values.items():
            holders[value].append(who)
        *rare, (usual, most) = sorted(holders.items(), key=lambda item: len(item[1]))
        if rare:
            groups = [*rare, (usual, [f"the other {len(most)}"] if len(most) > 2 else most)]
            parts = "; ".join(f"{value} in {', '.join(names)}" for value, names in groups)
            found[name] = f"--{name.replace('_', '-')}: {parts}"
    return found


def _spelled(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
