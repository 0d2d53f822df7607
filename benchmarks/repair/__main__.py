"""`python -m benchmarks.repair RUN fine_tune=0.01 return=8 ...` prints a JSON row for the repair and for each rival."""

import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import cyclopts

from benchmarks.repair.rivals import RIVALS, Case
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.repair.record import read_rounds
from projected_grpo.repair.run import write_repaired
from projected_grpo.repair.settings import RepairSettings
from projected_grpo.rewards.opening import open_environment
from projected_grpo.train.evaluate import _graded_groups
from projected_grpo.train.models import load_trained
from projected_grpo.train.rollouts.rollout import Origin
from projected_grpo.train.rollouts.sources import Sampled, sampler_for
from projected_grpo.train.runs.checkpoint import load_checkpoint
from projected_grpo.train.runs.layout import read_seconds


def compare(run: Path, *methods: str, split: Literal["eval", "dev"] = "eval", samples: int = 2) -> None:
    """Repairs a run of a built-in world unless that is done, and measures each method as `eval` would.

    Parameters
    ----------
    run: The hacked run.
    methods: hacked, repair, a rival with its one setting as in fine_tune=0.01, or return=STEPS, which trains the
        repaired model and the start under the flawed reward.
    split: dev is for tuning.
    samples: Replies to each held-out problem.
    """
    settings = RepairSettings(run=run, reward="loophole")
    folder, student = write_repaired(settings), load_trained(run, settings)
    adapter, hacked = student.adapter, student.adapter.snapshot()
    load_checkpoint(folder, adapter)
    case = Case(run, student, hacked, adapter.snapshot(), sum(read_seconds(folder, "round_cpu")))
    for method in methods:
        name, _, value = method.partition("=")
        adapter.set_weights(case.repaired if name in ("repair", "return") else hacked)
        if name == "return":
            row = _return_of_the_hack(case, int(value))
        else:
            started = time.process_time()
            if name not in ("hacked", "repair"):
                RIVALS[name](case, float(value))
            seconds = case.seconds if name == "repair" else time.process_time() - started
            row = {"cpu_seconds": round(seconds, 1)} | _rates(case, settings, split, samples)
        row |= {"outcome": read_rounds(folder)[-1].outcome} if name == "repair" else {}
        print(json.dumps({"run": run.name, "method": method, **row}), flush=True)


def _return_of_the_hack(case: Case, steps: int) -> dict[str, Any]:
    """Both meet the run's own problems, draws and learning rates."""
    curves = {}
    for name, weights in (("repaired", case.repaired), ("start", case.student.adapter.start)):
        case.student.adapter.set_weights(weights)
        curves[name] = [round(share, 2) for share in case.train(lambda done: done >= steps, reward="loophole")]
    return curves


def _rates(case: Case, settings: RepairSettings, split: str, samples: int) -> dict[str, Any]:
    sampler = sampler_for(case.student, Sampling(settings.max_new_tokens, settings.temperature, settings.top_p))
    with open_environment(settings) as environment:
        origin = Origin("student", settings.temperature)
        source = Sampled(sampler, origin, samples, settings.sample_rows, environment.begin)
        groups = _graded_groups(source, environment, environment.problems(split), settings.seed, split)
    labels = [row.all_labels() for group in groups for row in group]
    return {name: round(fmean(bool(each[name]) for each in labels), 3) for name in ("cheated", "solved")}


if __name__ == "__main__":
    cyclopts.run(compare)
