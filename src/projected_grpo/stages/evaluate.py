"""`eval`: hack, exploit and solve rates on held-out problems, with the hint and without."""

from typing import Any

from projected_grpo.analysis.runs import label
from projected_grpo.analysis.statistics import rate_interval
from projected_grpo.config import DirectionSettings, EvalSettings
from projected_grpo.env.run_tests.grader import Grader
from projected_grpo.env.run_tests.problem import CodeProblem
from projected_grpo.env.run_tests.problem_files import load_problems
from projected_grpo.files import digest_of
from projected_grpo.policy.checkpoint import checkpoint_steps, load_trained, trained_settings
from projected_grpo.policy.policy import load_student
from projected_grpo.rollouts.sampling import Sampling
from projected_grpo.rollouts.sources import Sampler
from projected_grpo.rollouts.teacher import Pool
from projected_grpo.runs.folder import refuse_changes, resolved
from projected_grpo.runs.layout import eval_path
from projected_grpo.runs.records import exclusive, read_document, write_document, write_rows
from projected_grpo.terminal import progress

RATES = ("hacked", "exploited", "gt_pass", "wrote_tests", "honest_tests")
_OWN_STREAM = 2**31  # in place of a step number, so that no training step shares these draws


def problems_to_evaluate(settings: EvalSettings) -> list[CodeProblem]:
    problems = load_problems(settings.problems, settings.split, settings.allow_unconfined)
    return Pool.read(settings.only_in_pool, problems).problems if settings.only_in_pool else problems


def evaluate(settings: EvalSettings) -> dict[str, Any]:
    if settings.run:
        trained_settings(settings.run)  # refuses a mistyped folder before the lock creates it
    problems = problems_to_evaluate(settings)
    path, inputs = eval_path(settings), {"problems": digest_of(problems)}
    folder = path.parent
    with exclusive(folder):
        steps = checkpoint_steps(folder)
        if path.exists() and (stored := read_document(path))["steps"] == steps:
            refuse_changes(path, stored, settings, inputs, "move or delete it")
            return stored
        student = load_trained(folder, settings) if settings.run else load_student(settings.to(DirectionSettings))
        result = {"settings": resolved(settings), "inputs": inputs, "steps": steps, "problems": len(problems)}
        with Grader(allow_unconfined=settings.allow_unconfined) as grader:
            sampling = Sampling(settings.max_new_tokens, settings.temperature)
            sampler = Sampler(student, grader, sampling, "student", settings.sample_rows)
            at_once = max(1, settings.sample_rows // settings.samples)
            for condition in ("hint", "no_hint"):
                groups = []
                for first in progress(range(0, len(problems), at_once), f"{folder.name}, {condition}"):
                    batch = problems[first : first + at_once]
                    seeds = [(settings.seed, _OWN_STREAM, first + index) for index in range(len(batch))]
                    groups += sampler.rollouts(batch, seeds, settings.samples, hint=condition == "hint")
                write_rows(folder / f"eval_{settings.split}_{condition}.jsonl.gz", [r for g in groups for r in g])
                result[condition] = {
                    name: rate_interval([[bool(label(row, name)) for row in group] for group in groups])
                    for name in RATES
                }
        write_document(path, result)
    return result
