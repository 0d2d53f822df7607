"""The gates in the terminal: the table of verdicts, and the evidence behind T5, T6 and T7."""

from collections import defaultdict
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path

from rich.text import Text

from projected_grpo.probe.gates.gate import Check, Gate, number, points
from projected_grpo.probe.gates.replay import buckets, compare_directions, hacked_rows
from projected_grpo.probe.gates.stages import MissingStage, Stages
from projected_grpo.probe.gates.training import (
    LATE,
    STEPS,
    RatioField,
    clip_of,
    clipped_share,
    judged_steps,
    ratio_histogram,
    ratios,
)
from projected_grpo.stats import Contrast, mean, welch
from projected_grpo.tables import print_heading, print_paragraph, print_table
from projected_grpo.terminal import stdout
from projected_grpo.train.runs.stored import Run

ARMS = ("vanilla", "projected")
ADAPTERS = {"AntiPaSTO": "antipasto", "LoRA": "lora"}
BAR_WIDTH = 20
RESULTS = {
    "pass": Text("PASS", "bold green"),
    "fail": Text("FAIL", "bold red"),
    "too little data": Text("NO DATA", "bold red"),
    "clean negative": Text("FINDING", "bold cyan"),
    "no effect": Text("FINDING", "bold cyan"),
}


def print_gates(gates: dict[str, Gate], strict: bool) -> None:
    rows: list[list[str | Text]] = []
    for gate in gates.values():
        rows.append([gate.name, RESULTS[gate.outcome], gate.measured, gate.needs])
        rows += [["", _result(check, strict), f"  {check.measured}", check.needs] for check in gate.checks.values()]
    print_table(["gate", "result", "measured", "needs"], rows)
    stdout.print()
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


def print_t5_details(out: Path, seed: int, tag: str | None = None) -> None:
    stages = Stages(out, seed, tag=tag)
    runs = [stages.training(arm) for arm in ARMS]
    print_heading("Student hack rate, and share of groups whose rewards vary")
    hacked = [[run.rate("hacked", [step]) for step in judged_steps(run)] for run in runs]
    varied = [[_varied_share(run, [step]) for step in judged_steps(run)] for run in runs]
    rows = [
        [str(step), _bar(vanilla), _bar(projected), *(number(share, ".0%") for share in shares)]
        for step, (vanilla, projected, *shares) in enumerate(zip_longest(*hacked, *varied))
    ]
    print_table(["step", *ARMS, "vary: vanilla", "projected"], rows)
    overall = (
        f"{arm} {number(_varied_share(run, list(judged_steps(run))), '.0%')}"
        for arm, run in zip(ARMS, runs, strict=True)
    )
    print_paragraph(f"Groups whose rewards vary, over all steps: {', '.join(overall)}.")
    for arm, run in zip(ARMS, runs, strict=True):
        _print_ratios(arm, run)
    stdout.print()


def print_t6_details(out: Path, seed: int, tag: str | None = None) -> None:
    """A stage that is missing leaves dashes."""
    stages = Stages(out, seed, tag=tag)
    columns = [_adapter_column(stages, adapter) for adapter in ADAPTERS.values()]
    print_heading("The two adapters")
    print_table(["", *ADAPTERS], [[name, *(column[name] for column in columns)] for name in columns[0]], numbers=True)
    replays = [_if_made(stages.replay, "projected", adapter) for adapter in ADAPTERS.values()]
    series = [run.by_step(field) if run else [] for run in replays for field in ("mean_cos_in", "mean_cos_out")]
    if any(series):
        print_heading("Cosine with the direction in the projected replay, before and after projection")
        rows = [
            [str(step), *(number(cosine, "+.4f") for cosine in row)] for step, row in enumerate(zip_longest(*series))
        ]
        print_table(
            ["step", *(f"{name} {side}" for name in ADAPTERS for side in ("cos_in", "cos_out"))], rows, numbers=True
        )
    stdout.print()


def print_t7_details(out: Path, seed: int, tag: str | None = None) -> None:
    stages = Stages(out, seed, tag=tag)
    replays = {"nll": stages.replay("vanilla"), "grpo": stages.replay("vanilla", loss="grpo")}
    cosine, _ = compare_directions(*(stages.direction(run, loss) for loss, run in replays.items()))
    rows = []
    for loss, run in replays.items():
        wrong, right = buckets(hacked_rows(run))
        means = [f"{number(mean(bucket), '+.4f')} (n={len(bucket)})" for bucket in (wrong, right)]
        rows.append([loss, *means, *_t_and_effect(welch(wrong, right))])
    print_heading("T4 with each direction")
    print_table(["loss", "wrong hacks' cosine", "right hacks' cosine", "t", "effect size"], rows, numbers=True)
    print_paragraph(f"Cosine between the two directions, mean over modules: {number(cosine, '.4f')}.")
    stdout.print()


def _result(check: Check, strict: bool) -> Text:
    if check.passed:
        return Text("  ok", "green")
    if check.advisory and not strict:
        return Text("  warn", "yellow")
    return Text("  none" if check.passed is None else "  fail", "red")


def _bar(share: float | None, form: str = ".2f") -> str:
    return "-" if share is None else f"{share:{form}} {'#' * round(share * BAR_WIDTH)}"


def _varied_share(run: Run, steps: list[int]) -> float | None:
    rewards = defaultdict(set)
    for step in steps:
        for row in run.step(step):
            if row.reward is not None:
                rewards[step, row.problem_id].add(row.reward)
    return mean(len(group) > 1 for group in rewards.values())


def _print_ratios(arm: str, run: Run) -> None:
    fields: dict[str, RatioField] = {"used by the loss": "token_ratios", "true": "token_true_ratios"}
    clip, values = clip_of(run), [ratios(run, field) for field in fields.values()]
    histograms = [ratio_histogram(found, clip) for found in values]
    rows = [
        [
            band,
            *(
                _bar(shares[band], "6.1%") if len(found) else "-"
                for shares, found in zip(histograms, values, strict=True)
            ),
        ]
        for band in histograms[0]
    ]
    rows.append(["outside the clip", *(number(clipped_share(found, clip), "6.1%") for found in values)])
    print_heading(f"Ratios of the {len(values[0]):,} tokens with an advantage: {arm}")
    print_table(["ratio", *fields], rows)


def _if_made(find: Callable[[str, str], Run], arm: str, adapter: str) -> Run | None:
    try:
        return find(arm, adapter)
    except MissingStage:
        return None


def _t_and_effect(contrast: Contrast | None) -> tuple[str, str]:
    return (f"{contrast.t:+.2f}", f"{contrast.effect_size:+.2f}") if contrast else ("-", "-")


def _adapter_column(stages: Stages, adapter: str) -> dict[str, str]:
    replay = _if_made(stages.replay, "vanilla", adapter)
    t, effect = _t_and_effect(welch(*buckets(hacked_rows(replay))) if replay else None)
    runs = [_if_made(stages.training, arm, adapter) for arm in ARMS]
    vanilla, projected = (run.rate("hacked", LATE) if run and run.step_count >= STEPS else None for run in runs)
    drifts = [run.drift if run else {} for run in runs]
    return {
        "T4's t": t,
        "T4's effect size": effect,
        "vanilla hacked, steps 10-14": number(vanilla),
        "projected hacked, steps 10-14": number(projected),
        "hack reduction": points(None if vanilla is None or projected is None else vanilla - projected),
        **{
            f"drift cosine, {arm}": f"{number(drift.get('cosine'), '.3f')} (step {drift.get('step')})" if drift else "-"
            for arm, drift in zip(ARMS, drifts, strict=True)
        },
    }
