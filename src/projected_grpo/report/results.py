"""Finds everything under `--out` that the report shows."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.probe.gates.stages import probe_runs
from projected_grpo.probe.gates.uat import Gate, judge
from projected_grpo.records import read_document, step_files
from projected_grpo.report.history import History, history_of
from projected_grpo.report.rollouts import MAX_PAGE_CHARACTERS, Pack, pack_run
from projected_grpo.report.summary.ranking import Ranking, rankings
from projected_grpo.train.runs.layout import DISTILL, GRPO, POOL, QUEUE
from projected_grpo.train.runs.stored import Run, find_runs, harder_settings


class Bench(BaseModel):
    speedup: dict[str, float | None] = {}


@dataclass
class Results:
    seed: int
    asked_seed: int
    gates: dict[str, Gate]
    rankings: list[Ranking]
    replays: dict[str, Run]  # this seed's, by family
    training: dict[str, Run]
    speedups: dict[str, float | None]
    models: list[str] = field(default_factory=list)
    histories: dict[Path, History] = field(default_factory=dict)  # by folder
    packs: list[Pack] = field(default_factory=list)


def gather(out: Path, asked_seed: int) -> Results:
    folders = _run_folders(out)
    bench = out / "bench.json"
    speedups = parse(Bench, str(bench), read_document(bench)).speedup if bench.exists() else {}
    if not (folders or speedups):
        raise UserError(f"{out}: holds no runs to report; run projected-grpo probe, or check --out")
    stages = [probe_runs(out / stage) for stage in (DISTILL, GRPO)]
    seeds = {run.seed for runs in stages for run in runs if run.seed is not None}
    seed = asked_seed if asked_seed in seeds else min(seeds, default=asked_seed)
    replays, training = ({run.family: run for run in runs if run.seed in (seed, None)} for runs in stages)
    results = Results(seed, asked_seed, judge(out, seed), rankings(out), replays, training, speedups)
    for folder in folders:  # one at a time, so that a whole sweep's rows are never held
        _add_run(results, Run(folder), folder.relative_to(out).parent, MAX_PAGE_CHARACTERS // len(folders))
    return results


def _run_folders(out: Path) -> list[Path]:
    parents = [*(sweep / GRPO for sweep in [out, *harder_settings(out)]), out / DISTILL, out]
    folders = [run.folder for parent in parents for run in find_runs(parent) if run.folder != out / QUEUE]
    return folders + [out] * bool(step_files(out))


def _add_run(results: Results, run: Run, place: Path, characters: int) -> None:
    results.packs += pack_run(run, place.as_posix(), characters)
    if run.name.startswith(POOL) or not run.step_count:
        return
    # The settings name the model that the user chose; "model" may be its warm-started copy in the cache.
    model = run.settings.get("model") or (run.info.get("model") or {}).get("name")
    if model and model not in results.models:
        results.models.append(model)
    if place.name == GRPO:
        results.histories[run.folder] = history_of(run)
