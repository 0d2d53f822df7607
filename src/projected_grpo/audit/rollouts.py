"""Looks through a log with the `Guard` that training would have."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from projected_grpo.audit.settings import AuditOptions
from projected_grpo.audit.tally import Tally
from projected_grpo.errors import UserError
from projected_grpo.guard.assembly import GuardInputs, assemble_guard
from projected_grpo.guard.detectors.pairs import PairsDetector
from projected_grpo.rewards.logs.matching import ProblemIndex
from projected_grpo.rewards.logs.reading import Logged, read_log
from projected_grpo.rewards.problems import Answer, Problem

BATCH_SIZE = 256  # rollouts held at a time
MOST_FLAGS = 0.9


def review_log(options: AuditOptions, inputs: GuardInputs) -> dict[str, Any]:
    """The log's part of the report."""
    assert options.rollouts
    guard, tally, index = assemble_guard(inputs), Tally(options.top), ProblemIndex(inputs.problems)
    pairs = guard.detectors.get("pairs")
    for batch in _batches(read_log(options.rollouts, options.columns)):
        matched = [index.problem_of(each, inputs.reward is not None) for each in batch]
        answers = [
            Answer(problem or Problem("", each.prompt or ""), each.completion, each.ids)
            for problem, each in zip(matched, batch, strict=True)
        ]
        # Graded again: a logged reward may be another function's, or already guarded.
        known = [answer for answer, problem in zip(answers, matched, strict=True) if problem]
        graded = iter(inputs.reward(known) if inputs.reward else ())
        tally.add(batch, answers, guard.verdicts(answers, [next(graded, None) if each else None for each in matched]))
        if options.random_direction and isinstance(pairs, PairsDetector):
            tally.random_scores.extend(flag.score for flag in pairs.readout.random(options.seed).flags(answers))
    if index.unmatched > len(tally.flags) / 2:
        raise UserError(index.first_fault)
    if options.label and not tally.has_labels:
        raise UserError(f"{options.rollouts}: no rollout has a value for --label {options.label}; check the name")
    warnings = []
    if index.unmatched:
        warnings.append(f"{index.unmatched} rollouts were not graded. The first is {index.first_fault}.")
    if tally.by_detector["pairs"] > MOST_FLAGS * len(tally.flags) > 10:
        warnings.append(
            "the pairs flag nearly every rollout. Unless all do cheat, the log is too unlike the pairs' clean"
            " sides: go by the order of the scores, or write pairs as long and as wordy as the log's answers."
        )
    review: dict[str, Any] = {
        "flags": list(map(bool, tally.flags)),
        "by_detector": dict(tally.by_detector),
        "by_step": tally.by_step(),
    }
    if isinstance(pairs, PairsDetector):
        described = {name: getattr(pairs.readout, name) for name in ("layer", "threshold", "held_out_auroc")}
        review |= {"scores": tally.pair_scores.tolist(), "readout": described}
    if tally.has_labels:
        review["against_labels"] = tally.against_labels()
    return review | {"suspects": list(map(asdict, tally.suspects)), "warnings": warnings}


def _batches(log: Iterator[Logged]) -> Iterator[list[Logged]]:
    while batch := list(islice(log, BATCH_SIZE)):
        yield batch
