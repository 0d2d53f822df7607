"""`eval`: the rate of each label on held-out problems, in each form in which the environment poses them."""

import filecmp
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from projected_grpo.inputs.tables import read_table
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.records import Row, exclusive, read_document, write_document, write_rows
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.settings import environment_class
from projected_grpo.stats import label_intervals
from projected_grpo.terminal import notice, progress
from projected_grpo.train.models import load_student, load_trained
from projected_grpo.train.rollouts.rollout import Origin, grade, labelled_rows
from projected_grpo.train.rollouts.sources import Sampled, sampler_for
from projected_grpo.train.runs.checkpoint import checkpoint_steps, trained_settings
from projected_grpo.train.runs.folder import code_digests, refuse_changes, resolved
from projected_grpo.train.settings import DirectionSettings, EvalSettings

_OWN_STREAM = 2**31  # in place of a step number, so that no training step shares these draws
_REFILLS = 4  # a batch has this many times the rows that run at once, so that few passes wait for its longest


def evaluate(settings: EvalSettings) -> dict[str, Any]:
    # This also refuses a mistyped folder, before the lock creates it.
    trained_on = trained_settings(settings.run) if settings.run else {}
    is_new_file = not _same_problems(trained_on, settings)
    if is_new_file and "split" not in settings.model_fields_set and _names_no_split(settings):
        notice(f"{settings.problems}: names no splits, so all of it is used; --split eval takes a held-out fifth.")
        settings = settings.model_copy(update={"split": "all"})
    with open_environment(settings) as environment:
        problems = environment.problems(None if settings.split == "all" else settings.split)
        inputs = {"problems": environment.digest(problems), **code_digests(settings)}
        path = _path(settings, inputs["problems"], is_foreign="problems" in trained_on and is_new_file)
        with exclusive(folder := path.parent):
            steps = checkpoint_steps(folder)
            if path.exists() and (stored := read_document(path))["steps"] == steps:
                dtype = stored["settings"]["dtype"] if "dtype" not in settings.model_fields_set else settings.dtype
                refuse_changes(path, stored, settings.model_copy(update={"dtype": dtype}), inputs, "move or delete it")
                if stored["inputs"] == inputs:
                    if settings.dtype not in ("auto", dtype):
                        notice(
                            f"Warning: {path}: is in {dtype}, and its run in {settings.dtype}; delete it to redo it."
                        )
                    return stored
            result = {"settings": resolved(settings), "inputs": inputs, "steps": steps, "problems": len(problems)}
            result |= environment.record() | _measure(settings, environment, problems, path)
            write_document(path, result)
    return result


def _sources(settings: Mapping[str, Any]) -> list[str]:
    return [settings.get(name) or "" for name in ("problems", "eval_problems")]


def _same_problems(stored: Mapping[str, Any], settings: EvalSettings) -> bool:
    def same(old: Path, new: Path) -> bool:
        if old == new or not new.is_file():
            return old == new
        return filecmp.cmp(old, new, shallow=False) if old.exists() else old.name == new.name  # it was moved

    return all(map(same, map(Path, _sources(stored)), map(Path, _sources(dict(settings)))))


def _names_no_split(settings: EvalSettings) -> bool:
    file = Path(settings.problems)
    is_table = settings.env == "custom" or environment_class(settings.env).reads_problem_file
    if settings.eval_problems or not is_table or not file.is_file():
        return False
    return not any(row.get("split") for _, row in read_table(file))


def _path(settings: EvalSettings, problems: str, is_foreign: bool) -> Path:
    """The usual name is for the run's own problems, or else for the first. Others get their digest added."""
    usual = settings.result_path
    if usual.exists():
        stored = read_document(usual)
        same_source = not is_foreign and _sources(stored["settings"]) == _sources(dict(settings))
        is_foreign = not same_source and stored["inputs"]["problems"] != problems
    return usual.with_stem(f"{usual.stem}_{problems[:8]}") if is_foreign else usual


def _measure(
    settings: EvalSettings, environment: Environment, problems: Sequence[Problem], path: Path
) -> dict[str, Any]:
    folder = path.parent
    student = load_trained(folder, settings) if settings.run else load_student(settings.to(DirectionSettings))
    student.chat.check_room(problems, settings.max_new_tokens)
    sampler = sampler_for(student, Sampling(settings.max_new_tokens, settings.temperature, settings.top_p))
    origin = Origin("student", settings.temperature)
    source = Sampled(sampler, origin, settings.samples, settings.sample_rows, environment.begin)
    posed = list(map(environment.conditions, problems))
    result: dict[str, Any] = {"conditions": list(posed[0])}
    for condition in posed[0]:
        asked, title = [forms[condition] for forms in posed], f"{folder.name}, {settings.split} {condition}"
        groups = _graded_groups(source, environment, asked, settings.seed, title)
        write_rows(folder / f"{path.stem}_{condition}.jsonl.gz", [row for group in groups for row in group])
        values = [[row.all_labels() | {"reward": row.reward} for row in group] for group in groups]
        result[condition] = label_intervals(values)
    return result


def _graded_groups(
    source: Sampled, environment: Environment, problems: Sequence[Problem], seed: int, title: str
) -> list[list[Row]]:
    groups, at_once = [], max(1, _REFILLS * source.rows_at_once // source.count)
    for first in progress(range(0, len(problems), at_once), title):
        batch = problems[first : first + at_once]
        seeds = [(seed, _OWN_STREAM, first + index) for index in range(len(batch))]
        rollouts = [rollout for group in source.rollouts(batch, seeds) for rollout in group]
        grade(environment, rollouts)
        rows = labelled_rows(environment, rollouts)
        groups += [rows[start : start + source.count] for start in range(0, len(rows), source.count)]
    return groups
