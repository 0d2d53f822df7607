"""`bench.json` for the terminal."""

from typing import Any

from projected_grpo.analysis.tables import print_heading, print_paragraph, print_table

TARGETS = {"replay": 2, "grpo_update": 3, "sampling": 2, "grading": 3, "step_vs_trl": 3}  # at the reference shape


def print_results(results: dict[str, Any]) -> None:
    setup = results["setup"]
    hardware = setup["gpu"] or f"{setup['cpu']}, {setup['threads']} threads, {setup['memory_gib']} GiB"
    versions = ", ".join(f"{name} {number}" for name, number in setup["versions"].items())
    print_paragraph(f"{setup['model']} in {setup['dtype']} on {hardware}; {versions}")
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
        if name != "token_projected":
            sides, target = (row["baseline"], row["ours"]), TARGETS.get(name) if shape == "reference" else None
            verdict = f"{target}x {'met' if row['speedup'] >= target else 'MISSED'}" if target else ""
            memory = "" if name.startswith("grading") else "/".join(_gb(side["peak_extra_bytes"]) for side in sides)
            rows.append([name, *map(_seconds, sides), f"{row['speedup']:.2f}x", verdict, memory])
    if rows:
        print_table(["row", "baseline", "ours", "speedup", "target", "GB"], rows, numbers=True)
    if row := comparisons.get("token_projected"):
        times = f"{_seconds(row['ours'])} against {_seconds(row['baseline'])}"
        print_paragraph(f"token_projected's step takes {1 / row['speedup']:.2f} times vanilla's: {times}")


def _print_qwen_shape(qwen: dict[str, Any]) -> None:
    how = "EXTRAPOLATED from 2 and 4 layers on a CPU" if qwen["extrapolated"] else "measured"
    print_heading(f"qwen-shape: GB, {how}")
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
    return f"{side['median_seconds']:.2f} ({len(side['seconds'])})"


def _gb(size: int) -> str:
    return f"{size / 1e9:.2f}"
