"""Which sides meet in which row, and the file that keeps the results."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch

from benchmarks.settings import BenchSettings
from benchmarks.speed.baselines import Residual, generate
from benchmarks.speed.counts import count_decoding
from benchmarks.speed.grading import FreshGrader, grading_sides
from benchmarks.speed.limit import Limit, necessary_flops
from benchmarks.speed.measuring import Measured, Side, Stopwatch, compete, peak_memory
from benchmarks.speed.ours import Ours
from benchmarks.speed.qwen_shape import measure_qwen_shape
from benchmarks.speed.table import print_results
from benchmarks.speed.trl_step import TrlStep
from benchmarks.speed.workload import SHAPES, Shape, Workload
from projected_grpo.model.chat import Example
from projected_grpo.model.hardware import choose_device, choose_dtype
from projected_grpo.model.policy import Student
from projected_grpo.records import read_document, write_document
from projected_grpo.settings import AdapterKind
from projected_grpo.terminal import notice
from projected_grpo.train.models import load_student
from projected_grpo.train.settings import DirectionSettings
from projected_grpo.worlds.run_tests.grader import Grader

Comparisons = Iterator[tuple[str, dict[str, Any]]]


def run_bench(settings: BenchSettings) -> dict[str, Any]:
    """Prints the table, and returns what `bench.json` now holds."""
    path, setup = settings.out / "bench.json", describe_setup(settings)
    earlier = read_document(path) if path.exists() else {}
    results = earlier if earlier.get("setup") == setup else {"speedup": {}, "setup": setup, "comparisons": {}}
    if earlier and results is not earlier:
        notice(f"{path}: was measured with other hardware, versions or settings, so none of it is kept.")

    def keep(shape: str, name: str, comparison: dict[str, Any]) -> None:
        results["comparisons"].setdefault(shape, {})[name] = comparison
        results["speedup"][name] = min(own[name]["speedup"] for own in results["comparisons"].values() if name in own)
        write_document(path, results)  # a run is long, so keep each row as it comes

    with Grader(allow_unconfined=settings.allow_unconfined, cache_size=0) as grader:
        bench = Bench(settings, grader)
        for shape in settings.shapes:
            if shape == "qwen-shape":
                results["qwen_shape"] = measure_qwen_shape(settings)
            elif shape == "counts":
                results["counts"] = count_decoding()
            elif shape == "long":
                results["growth"] = bench.growth()
            else:
                for name, comparison in bench.comparisons(shape):
                    keep(shape, name, comparison)
            write_document(path, results)
    print_results(results)
    return results


def describe_setup(settings: BenchSettings) -> dict[str, Any]:
    on_cuda, cpu_info = choose_device(settings.device).type == "cuda", Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.machine(),
        "threads": torch.get_num_threads(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": torch.cuda.get_device_name() if on_cuda else None,
        "dtype": str(choose_dtype(settings.dtype, settings.device)).removeprefix("torch."),
        **settings.model_dump(include={"model", "lora_rank", "micro_batch_tokens", "activation_checkpointing"}),
        "versions": {name: version(name) for name in ("torch", "transformers", "peft", "trl") if find_spec(name)},
    }


@dataclass
class Bench:
    settings: BenchSettings
    grader: Grader
    students: dict[str, Student] = field(default_factory=dict)

    def comparisons(self, shape_name: str) -> Comparisons:
        shape, rows = SHAPES[shape_name], self.settings.rows
        for row in (row for row in ("replay", "grpo_update", "sampling") if row in rows):
            # A replay's step is always one problem with eight rollouts.
            ours = self.ours(replace(shape, groups=1, group_size=8) if row == "replay" else shape, "projected")
            if row == "sampling":
                sides: dict[str, Side] = {"generate": partial(generate, ours), "ours": ours.sampling}
            else:
                sides = {"residual": getattr(Residual(ours), row), "ours": getattr(ours, row)}
            yield row, _compared(*self.compete(f"{shape_name}: {row}", sides).values(), **ours.workload.tokens())
        if "grading" in rows and shape_name == "reference":  # it has no tokens, so one shape is enough
            with FreshGrader(self.grader.workers, self.settings.allow_unconfined, cache_size=0) as fresh:
                confined, bare, warm = self.compete("grading", grading_sides(self.grader, fresh)).values()
            yield "grading", _compared(confined, warm, workers=self.grader.workers)
            yield "grading_vs_bare_python", _compared(bare, warm, workers=self.grader.workers)
        yield from self.whole_steps(shape_name)

    def whole_steps(self, shape_name: str) -> Comparisons:
        shape, rows = SHAPES[shape_name], self.settings.rows
        against_trl = "step_vs_trl" in rows and find_spec("trl") is not None
        if "step_vs_trl" in rows and not against_trl:
            notice("step_vs_trl: skipped, since TRL is missing; install projected-grpo[bench]")
        against_limit = "step_vs_limit" in rows and self.student("antipasto").fast
        if "step_vs_limit" in rows and not against_limit:
            notice("step_vs_limit: skipped, since the products of this kind of model cannot be counted.")
        if not (against_trl or against_limit):
            return
        ours = {"LoRA": self.ours(shape, "vanilla", "lora"), "AntiPaSTO": self.ours(shape, "vanilla")}
        tokens, limits = ours["AntiPaSTO"].workload.tokens(), dict[str, Limit]()
        with TemporaryDirectory() as scratch:
            sides: dict[str, Side] = {}
            if against_trl:
                trl = sides["TRL"] = TrlStep(ours["LoRA"], self.settings.trl_micro_batch, Path(scratch))
            for adapter, own in ours.items():
                sides[f"ours, {adapter}"] = own.step
                if against_limit:
                    flops = necessary_flops(own.student, list(map(Example.of, own.workload.rollouts(1.0))))
                    limits[adapter] = Limit(
                        flops,
                        choose_device(self.settings.device),
                        choose_dtype(self.settings.dtype, self.settings.device),
                    )
                    sides[f"limit, {adapter}"] = limits[adapter]
            measured = self.compete(f"{shape_name}: whole steps", sides)
        if against_trl:
            for name, side in (("step_vs_trl", "ours, LoRA"), ("step_vs_trl_antipasto", "ours, AntiPaSTO")):
                yield name, _compared(measured["TRL"], measured[side], **tokens, trl_micro_batch=trl.micro_batch)
        if against_limit:
            for name, adapter in (("step_vs_limit", "AntiPaSTO"), ("step_vs_limit_lora", "LoRA")):
                pair = measured[f"limit, {adapter}"], measured[f"ours, {adapter}"]
                yield name, _compared(*pair, **tokens, flops=limits[adapter].flops)

    def growth(self) -> dict[str, Any]:
        """One warm step in each of two shapes."""
        notice("long: a whole step, against the reference shape's")
        self.ours(SHAPES["reference"], "vanilla").step(Stopwatch())
        measured = {}
        for name in ("reference", "long"):
            ours = self.ours(SHAPES[name], "vanilla")
            with peak_memory(choose_device(self.settings.device)) as memory:
                ours.step(watch := Stopwatch())
            extra = memory.peak - memory.before
            measured[name] = {"seconds": watch.seconds, "peak_extra_bytes": extra, **ours.workload.tokens()}
        return measured

    def student(self, adapter: AdapterKind) -> Student:
        if adapter not in self.students:
            self.students[adapter] = load_student(self.settings.to(DirectionSettings, adapter=adapter))
        return self.students[adapter]

    def ours(self, shape: Shape, arm: str, adapter: AdapterKind = "antipasto") -> Ours:
        student = self.student(adapter)
        return Ours(self.settings, student, Workload(shape, student.chat, self.settings.seed), self.grader, arm)

    def compete(self, title: str, sides: dict[str, Side]) -> dict[str, Measured]:
        notice(title)
        settings = self.settings
        return compete(
            sides,
            choose_device(settings.device),
            choose_dtype(settings.dtype, settings.device),
            settings.repeats,
            settings.side_seconds,
        )


def _compared(baseline: Measured, ours: Measured, /, **about: Any) -> dict[str, Any]:
    theirs, own = baseline.summary(), ours.summary()
    return {"speedup": theirs["median_seconds"] / own["median_seconds"], "baseline": theirs, "ours": own, **about}
