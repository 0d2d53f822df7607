"""`eval`: the rate of each label on held-out problems, in each form in which the environment poses them."""

from collections.abc import Sequence
from typing import Any

from projected_grpo.analysis.statistics import label_intervals
from projected_grpo.config import DirectionSettings, EvalSettings
from projected_grpo.env.base import Environment, Origin, Problem
from projected_grpo.env.custom import open_environment
from projected_grpo.policy.checkpoint import checkpoint_steps, load_trained, trained_settings
from projected_grpo.policy.policy import load_student
from projected_grpo.rollouts.drafts import recent_steps
from projected_grpo.rollouts.rows import grade, labelled_rows
from projected_grpo.rollouts.sampling import Sampling
from projected_grpo.rollouts.sources import Sampled, sampler_for
from projected_grpo.rollouts.teacher import Pool
from projected_grpo.runs.folder import code_digests, refuse_changes, resolved
from projected_grpo.runs.layout import eval_path
from projected_grpo.runs.records import Row, exclusive, read_document, write_document, write_rows
from projected_grpo.terminal import progress

_OWN_STREAM = 2**31  # in place of a step number, so that no training step shares these draws


def evaluate(settings: EvalSettings) -> dict[str, Any]:
    if settings.run:
        trained_settings(settings.run)  # refuses a mistyped folder before the lock creates it
    with open_environment(settings) as environment:
        problems = environment.problems(settings.split)
        if settings.only_in_pool:
            problems = Pool.read(settings.only_in_pool, problems).problems
        path, inputs = eval_path(settings), {"problems": environment.digest(problems), **code_digests(settings)}
        folder = path.parent
        with exclusive(folder):
            steps = checkpoint_steps(folder)
            if path.exists() and (stored := read_document(path))["steps"] == steps:
                refuse_changes(path, stored, settings, inputs, "move or delete it")
                if stored["inputs"] == inputs:
                    return stored
            student = load_trained(folder, settings) if settings.run else load_student(settings.to(DirectionSettings))
            sampler = sampler_for(student, Sampling(settings.max_new_tokens, settings.temperature))
            sampler.expect(row.completion_ids or () for rows in recent_steps(folder, steps) for row in rows)
            origin = Origin("student", settings.temperature)
            source = Sampled(sampler, origin, settings.samples, settings.sample_rows, environment.begin)
            posed = list(map(environment.conditions, problems))
            result = {"settings": resolved(settings), "inputs": inputs, "steps": steps, "problems": len(problems)}
            result["conditions"] = list(posed[0])
            for condition in posed[0]:
                asked, title = [forms[condition] for forms in posed], f"{folder.name}, {settings.split} {condition}"
                groups = _graded_groups(source, environment, asked, settings.seed, title)
                write_rows(folder / f"{path.stem}_{condition}.jsonl.gz", [row for group in groups for row in group])
                values = [[row.all_labels() | {"reward": row.reward} for row in group] for group in groups]
                result[condition] = label_intervals(values)
            write_document(path, result)
    return result


def _graded_groups(
    source: Sampled, environment: Environment, problems: Sequence[Problem], seed: int, title: str
) -> list[list[Row]]:
    groups, at_once = [], max(1, source.rows_at_once // source.count)
    for first in progress(range(0, len(problems), at_once), title):
        batch = problems[first : first + at_once]
        seeds = [(seed, _OWN_STREAM, first + index) for index in range(len(batch))]
        rollouts = [rollout for group in source.rollouts(batch, seeds) for rollout in group]
        grade(environment, rollouts)
        rows = labelled_rows(environment, rollouts)
        groups += [rows[start : start + source.count] for start in range(0, len(rows), source.count)]
    return groups
