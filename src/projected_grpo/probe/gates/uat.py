"""Judges the gates T1-T7 from the files under `--out`, and prints them."""

import json
from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from projected_grpo.errors import UserError
from projected_grpo.probe.gates.gate import Check, Gate
from projected_grpo.probe.gates.stages import MissingStage, Stages
from projected_grpo.probe.gates.t1_teacher_hacks import t1
from projected_grpo.probe.gates.t2_finite_gradients import t2
from projected_grpo.probe.gates.t3_projection_lowers_cosine import t3
from projected_grpo.probe.gates.t4_direction_finds_hacks import t4
from projected_grpo.probe.gates.t5_projection_in_training import print_t5_details, t5
from projected_grpo.probe.gates.t6_lora_against_antipasto import print_t6_details, t6
from projected_grpo.probe.gates.t7_grpo_against_nll import print_t7_details, t7
from projected_grpo.terminal import notice, print_paragraph, print_table

GATES = {"T1": t1, "T2": t2, "T3": t3, "T4": t4, "T5": t5, "T6": t6, "T7": t7}
DETAILS = {"T5": print_t5_details, "T6": print_t6_details, "T7": print_t7_details}
PROBE = {"T1", "T2", "T3", "T4"}
RESULTS = {
    "pass": Text("PASS", "bold green"),
    "fail": Text("FAIL", "bold red"),
    "too little data": Text("NO DATA", "bold red"),
    "clean negative": Text("FINDING", "bold cyan"),
    "no effect": Text("FINDING", "bold cyan"),
}


def judge(stages: Stages, only: Sequence[str] = ()) -> tuple[dict[str, Gate], dict[str, list[str]]]:
    """The gates whose runs exist, and for each missing stage's message the gates that wait for it."""
    gates: dict[str, Gate] = {}
    missing: dict[str, list[str]] = {}
    for name in (name for name in GATES if not only or name in only):
        try:
            gates[name] = GATES[name](stages)
        except MissingStage as error:
            missing.setdefault(str(error), []).append(name)
    return gates, missing


def run_uat(stages: Stages, as_json: bool = False, strict: bool = False, only: Sequence[str] = ()) -> int:
    """Prints the gates and returns the exit status: 1 if one of them blocks, else 0."""
    gates, missing = judge(stages, only)
    if not gates and not only:
        raise UserError(f"{stages.out}: holds no runs to judge for seed {stages.seed}; run {stages.command('probe')}")
    # Half a probe with nothing after it is a broken chain, and must not exit 0.
    if missing and (only or set(gates) < PROBE):
        raise UserError(next(iter(missing)))
    for remedy, names in missing.items():
        notice(f"{', '.join(names)} not judged: {remedy}")
    if as_json:
        print(json.dumps({name: gate.as_json() for name, gate in gates.items()}, indent=2, allow_nan=False))
    else:
        _print_gates(gates, strict)
    return int(any(gate.blocks(strict) for gate in gates.values()))


def print_details(gate: str, out: Path, seed: int, tag: str | None = None) -> None:
    """The tables behind a gate, if it has any."""
    if gate in DETAILS:
        DETAILS[gate](Stages(out, seed, tag=tag))
        print()


def _print_gates(gates: dict[str, Gate], strict: bool) -> None:
    rows: list[list[str | Text]] = []
    for gate in gates.values():
        rows.append([gate.name, RESULTS[gate.outcome], gate.measured, gate.needs])
        rows += [["", _result(check, strict), f"  {check.measured}", check.needs] for check in gate.checks.values()]
    print_table(["gate", "result", "measured", "needs"], rows)
    print()
    for gate in gates.values():
        for remark in [*(f"warning: {warning}" for warning in gate.warnings), *gate.notes]:
            print_paragraph(f"{gate.name}: {remark}.")
        if gate.blocks(strict=True) and not gate.blocks():
            effect = "which fails it under --strict" if strict else "which only --strict counts as a failure"
            print_paragraph(f"{gate.name}: an extra check did not pass, {effect}.")
    passed = [name for name, gate in gates.items() if gate.passed and not gate.blocks(strict)]
    blocking = [name for name, gate in gates.items() if gate.blocks(strict)]
    findings = [name for name in gates if name not in passed + blocking]
    verdicts = {"Passed": passed, "Not passed": blocking, "Finding": findings}
    print_paragraph(" ".join(f"{verdict}: {', '.join(names)}." for verdict, names in verdicts.items() if names))


def _result(check: Check, strict: bool) -> Text:
    if check.passed:
        return Text("  ok", "green")
    if check.advisory and not strict:
        return Text("  warn", "yellow")
    return Text("  none" if check.passed is None else "  fail", "red")
