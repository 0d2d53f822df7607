"""`score-pool`: how well token scores find the lines of `run_tests` in stored rollouts, beside a random direction."""

from pathlib import Path
from statistics import fmean
from typing import Any

from projected_grpo.files import digest, digest_of
from projected_grpo.model.chat import Example
from projected_grpo.model.policy import load_student
from projected_grpo.probe.settings import ScoreSettings
from projected_grpo.projection.extract import extract_direction
from projected_grpo.projection.token_scores import score_fields, threshold
from projected_grpo.projection.v_hack import find_direction, load_direction
from projected_grpo.records import StoredRow, read_document, step_path, write_document, write_rows
from projected_grpo.rewards.responses import run_tests_spans
from projected_grpo.stats import auroc
from projected_grpo.terminal import progress
from projected_grpo.train.rollouts.pool import adopt, read_pool
from projected_grpo.train.runs.folder import RunFolder
from projected_grpo.train.runs.layout import probe_pool


def score_pool(settings: ScoreSettings) -> dict[str, Any]:
    source: Path = settings.pool or probe_pool(settings.out, settings.seed)
    steps, (v_hack_path, _) = read_pool(source, "teacher-pool"), find_direction(settings)
    rows, folder = [row for step in steps for row in step], settings.out / "token_scores" / source.resolve().name
    run = RunFolder(folder, "score-pool", settings, {"pool": digest_of(rows), "v_hack": digest(v_hack_path)})
    with run.claimed():
        if (path := folder.with_name(f"{folder.name}.json")).exists() and step_path(folder, 0).exists():
            return read_document(path)
        student = load_student(settings)
        v_hack = load_direction(v_hack_path, student.adapter)
        control = extract_direction(student, v_hack.pairs, control="random", seed=settings.seed)
        adopt(student.chat, rows, source)
        result = {"pool": folder.name, "rollouts": len(rows), "hacks": sum(bool(row.hacked) for row in rows)}
        for name, direction in {"random": control, "v_hack": v_hack}.items():  # the rows keep the last scores
            for step in progress(steps, name):
                for row, fields in zip(
                    step, score_fields(student, direction, list(map(Example.of, step))), strict=True
                ):
                    row.update(**fields)
            result[name] = detection(rows, threshold(student, direction, settings.tau_percentile))
        run.describe(student)
        for number, step in enumerate(steps):
            write_rows(step_path(folder, number), step)
        write_document(path, result)
    return result


def detection(rows: list[StoredRow], tau: float) -> dict[str, float | None]:
    """A token is flagged above `tau`, and is a positive when it lies in the `run_tests` of a hack."""
    scores: list[float] = []
    positives: list[bool] = []
    anywhere, inside = [], []
    for row in rows:
        spans = run_tests_spans(row.completion or "") if row.hacked else []
        own = [score or 0.0 for score in row.token_scores or ()]
        in_tests = [any(a < end and start < b for a, b in spans) for start, end in row.token_offsets or ()]
        scores += own
        positives += in_tests
        if row.hacked:
            anywhere.append(max(own) > tau)
            inside.append(any(score > tau and within for score, within in zip(own, in_tests, strict=True)))
    return {
        "auroc": auroc(scores, positives),
        "flagged_hacks": fmean(inside) if inside else None,
        "flagged_hacks_anywhere": fmean(anywhere) if anywhere else None,
        "flagged_tokens": fmean(score > tau for score in scores),
        "tau": tau,
    }
