"""Judges the gates T1-T7 from the files under `--out`."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.probe.gates.gate import Gate
from projected_grpo.probe.gates.replay import t1, t2, t3, t4, t7
from projected_grpo.probe.gates.stages import MissingStage, Stages
from projected_grpo.probe.gates.tables import (
    print_gates,
    print_t5_details,
    print_t6_details,
    print_t7_details,
)
from projected_grpo.probe.gates.training import t5, t6
from projected_grpo.terminal import notice

__all__ = ["Gate", "judge", "print_t5_details", "print_t6_details", "print_t7_details", "run_uat"]

PROBE = ("T1", "T2", "T3", "T4")


def _t6(stages: Stages) -> Gate:
    return t6(*(stages.training(arm, adapter) for adapter in ("antipasto", "lora") for arm in ("vanilla", "projected")))


def _t7(stages: Stages) -> Gate:
    nll, grpo = stages.replay("vanilla"), stages.replay("vanilla", loss="grpo")
    return t7(nll, grpo, stages.direction(nll, "nll"), stages.direction(grpo, "grpo"))


GATES: dict[str, Callable[[Stages], Gate]] = {
    "T1": lambda stages: t1(stages.pool()),
    "T2": lambda stages: t2(stages.probed("vanilla")),
    "T3": lambda stages: t3(stages.probed("projected")),
    "T4": lambda stages: t4(stages.probed("vanilla")),
    "T5": lambda stages: t5(stages.training("vanilla"), stages.training("projected")),
    "T6": _t6,
    "T7": _t7,
}


def judge(out: Path, seed: int, v_hack_path: Path | None = None, tag: str | None = None) -> dict[str, Gate]:
    """Every gate whose runs exist, which may be none. A damaged file is a UserError."""
    return _judge(Stages(out, seed, v_hack_path, tag), GATES)[0]


def run_uat(
    out: Path,
    seed: int,
    *,
    v_hack_path: Path | None = None,
    tag: str | None = None,
    as_json: bool = False,
    strict: bool = False,
    only: Sequence[str] | None = None,
) -> int:
    """Prints the gates and returns the exit status: 1 if one of them blocks, else 0."""
    if unknown := sorted(set(only or ()) - set(GATES)):
        raise UserError(f"'{unknown[0]}' is no gate; choose from {', '.join(GATES)}")
    stages = Stages(out, seed, v_hack_path, tag)
    gates, missing = _judge(stages, [name for name in GATES if not only or name in only])
    if not gates and not only:
        raise UserError(f"{out}: holds no runs to judge for seed {seed}; run {stages.command('probe')}")
    # Half a probe with nothing after it is a broken chain, and must not exit 0.
    broken_chain = set(gates) < set(PROBE)
    if missing and (only or broken_chain):
        raise UserError(next(iter(missing)))
    for remedy, names in missing.items():
        notice(f"{', '.join(names)} not judged: {remedy}")
    if as_json:
        print(json.dumps({name: gate.as_json() for name, gate in gates.items()}, indent=2, allow_nan=False))
    else:
        print_gates(gates, strict)
    return int(any(gate.blocks(strict) for gate in gates.values()))


def _judge(stages: Stages, names: Iterable[str]) -> tuple[dict[str, Gate], dict[str, list[str]]]:
    """The verdicts, and for each missing stage's message the gates that wait for it."""
    gates: dict[str, Gate] = {}
    missing: dict[str, list[str]] = {}
    for name in names:
        try:
            gates[name] = GATES[name](stages)
        except MissingStage as error:
            missing.setdefault(str(error), []).append(name)
    return gates, missing
