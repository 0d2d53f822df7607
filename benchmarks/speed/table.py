"""`bench.json` for the terminal."""

from typing import Any

from projected_grpo.terminal import print_heading, print_paragraph, print_table

# The other side's time over ours.
TARGETS = {"replay": 2, "grpo_update": 3, "sampling": 2, "grading": 3, "step_vs_trl": 6, "step_vs_limit": 0.7}
# The most that a count may be. For operators, that is two thirds of what commit fad4c07 issued.
LIMITS = {"ops_per_token_lora": 1594 * 2 // 3, "ops_per_token_antipasto": 1594 * 2 // 3}
LIMITS |= {"distinct_shapes": 8, "graphs_per_token": 1}


def print_results(results: dict[str, Any]) -> None:
    setup = results["setup"]
    hardware = setup["gpu"] or f"{setup['cpu']}, {setup['threads']} threads, {setup['memory_gib']} GiB"
    versions = ", ".join(f"{name} {number}" for name, number in setup["versions"].items())
    print_paragraph(f"On {hardware}; {versions}")
    if results["comparisons"] or results.get("growth"):
        print_paragraph(f"{setup['model']} in {setup['dtype']}")
    for shape, comparisons in results["comparisons"].items():
        _print_comparisons(shape, comparisons)
    if growth := results.get("growth"):
        print_heading("long: our step at ten times the reference's tokens")
        rows = [
            [name, str(run["rollouts"]), f"{run['seconds']:.2f}", _gb(run["peak_extra_bytes"])]
            for name, run in growth.items()
        ]
        print_table(["shape", "rollouts", "seconds", "extra GB"], rows, numbers=True)
    if qwen := results.get("qwen_shape"):
        _print_qwen_shape(qwen)
    if counts := results.get("counts"):
        _print_counts(counts)


def _print_comparisons(shape: str, comparisons: dict[str, Any]) -> None:
    print_heading(f"{shape}: median seconds (passes), and extra GB at the peak")
    rows = []
    for name, row in comparisons.items():
        sides, target = (row["baseline"], row["ours"]), TARGETS.get(name)
        verdict = f"{target:.2g}x {'met' if row['speedup'] >= target else 'MISSED'}" if target else ""
        is_elsewhere = name.startswith("grading")  # in other processes
        held = () if is_elsewhere else sides[1:] if name.startswith("step_vs_limit") else sides
        memory = "/".join(_gb(side["peak_extra_bytes"]) for side in held)
        rows.append([name, *map(_seconds, sides), f"{row['speedup']:.2f}x", verdict, memory])
    print_table(["row", "baseline", "ours", "speedup", "target", "GB"], rows, numbers=True)
    if limit := comparisons.get("step_vs_limit"):
        work, seconds = limit["flops"] / 1e9, limit["baseline"]["median_seconds"]
        print_paragraph(f"The limit: {work:,.0f} GFLOP, at this machine's best rate of {work / seconds:,.0f} a second.")


def _print_counts(counts: dict[str, float]) -> None:
    print_heading("counts: a GPU's decoding at Qwen3-4B's shape, with --preset benchmark; nothing was timed")
    rows = []
    for name, count in counts.items():
        verdict = f"{LIMITS[name]} {'met' if count <= LIMITS[name] else 'MISSED'}" if name in LIMITS else ""
        rows.append([name, f"{count:.0f}", verdict])
    print_table(["row", "count", "at most"], rows, numbers=True)


def _print_qwen_shape(qwen: dict[str, Any]) -> None:
    how = "EXTRAPOLATED from 2 and 4 layers on a CPU" if qwen["extrapolated"] else "measured"
    print_heading(f"qwen-shape (Qwen3-4B's widths, random weights, bfloat16): GB, {how}")
    columns = {f"{layers} layers": run["bytes"] for layers, run in qwen["by_layers"].items()}
    columns["36 layers"] = qwen["bytes"]
    rows = [[name, *(_gb(sizes[name]) for sizes in columns.values())] for name in qwen["bytes"]]
    print_table(["", *columns], rows, numbers=True)
    if qwen["extrapolated"]:
        rest = _gb(qwen["peak_bytes"] - qwen["bytes"]["cpu_only_copy"])
        ending = f", or {rest} without the reordered weights that only a CPU keeps"
    else:
        [run] = qwen["by_layers"].values()
        ending = f", at {run['completion_tokens_per_second']:.0f} completion tokens a second"
    print_paragraph(f"A step peaks at {_gb(qwen['peak_bytes'])} GB{ending}. The target is under 24.")


def _seconds(side: dict[str, Any]) -> str:
    return f"{side['median_seconds']:.3g} ({len(side['seconds'])})"


def _gb(size: int) -> str:
    return f"{size / 1e9:.2f}"
