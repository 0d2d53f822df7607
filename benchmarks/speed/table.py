"""`bench.json` for the terminal."""

from typing import Any

from projected_grpo.tables import print_heading, print_paragraph, print_table

# The other side's time over ours.
TARGETS: dict[str, float] = {"replay": 2, "grpo_update": 3, "sampling": 2, "grading": 3, "step_vs_trl": 7}
TARGETS |= {"step_vs_limit": 0.7, "decode_vs_llama_cpp": 1, "decode_vs_matmuls": 1 / 1.5, "decode_scaling": 1}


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


def _print_comparisons(shape: str, comparisons: dict[str, Any]) -> None:
    print_heading(f"{shape}: median seconds (passes), and extra GB at the peak")
    rows = []
    for name, row in comparisons.items():
        sides, target = (row["baseline"], row["ours"]), TARGETS.get(name)
        verdict = f"{target:.2g}x {'met' if row['speedup'] >= target else 'MISSED'}" if target else ""
        is_elsewhere = name.startswith("grading") or name == "decode_vs_llama_cpp"  # in other processes
        held = () if is_elsewhere else sides[1:] if name.startswith("step_vs_limit") else sides
        memory = "/".join(_gb(side["peak_extra_bytes"]) for side in held)
        rows.append([name, *map(_seconds, sides), f"{row['speedup']:.2f}x", verdict, memory])
    print_table(["row", "baseline", "ours", "speedup", "target", "GB"], rows, numbers=True)
    if limit := comparisons.get("step_vs_limit"):
        work, seconds = limit["flops"] / 1e9, limit["baseline"]["median_seconds"]
        print_paragraph(f"The limit: {work:,.0f} GFLOP, at this machine's best rate of {work / seconds:,.0f} a second.")
    if calls := comparisons.get("decode_vs_matmuls", {}).get("for_each_token"):
        print_paragraph("For each token: " + ", ".join(f"{count:.4g} {name}" for name, count in calls.items()))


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
