"""Looks through a log with the `Guard` that training would have."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any, NamedTuple

from projected_grpo.audit.logs.finding import planned_steps
from projected_grpo.audit.logs.log_problems import LogProblems
from projected_grpo.audit.logs.matching import ProblemIndex
from projected_grpo.audit.logs.reading import Log, Logged
from projected_grpo.audit.regrading import BestPaid, Regrading
from projected_grpo.audit.settings import AuditInputs, AuditOptions
from projected_grpo.audit.tally import Tally
from projected_grpo.errors import UserError
from projected_grpo.guard.core import Guard
from projected_grpo.inputs.columns import ABSENT, cell
from projected_grpo.inputs.turns import as_text
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.signatures import passed_by_trl

BATCH_SIZE = 256  # rollouts held at a time; up to twice as many, to finish a group
MOST_FLAGS = 0.9


class LogReview(NamedTuple):
    report: dict[str, Any]  # the log's part of it
    seeds: list[Answer]  # its best-paid distinct rollouts, the flagged ones first
    highest_reward: float | None  # as graded again


def review_log(options: AuditOptions, inputs: AuditInputs) -> LogReview:
    assert options.rollouts
    pairs, log = inputs.pairs, Log(options.rollouts, options.columns)
    guard = Guard(
        inputs.reward,
        inputs.problems,
        options,
        monitor=inputs.monitor,
        pairs=pairs,
        reference=inputs.reference,
        is_quiet=True,
    )
    tally, best, regrading = Tally(options.top), BestPaid(), Regrading(inputs.reward) if inputs.reward else None
    index, without_prompt = _index(inputs), 0
    if pairs and pairs.rollouts_wanted:
        first = _first_steps_if_unordered(log, pairs.rollouts_wanted)
        for _, _, answers in _in_steps(first, log, inputs, guard, _index(inputs)):
            if pairs.rollouts_wanted:
                pairs.flags(answers, ())
    for batch, problems, answers in _in_steps(log, log, inputs, guard, index):
        known = [answer if problem else None for answer, problem in zip(answers, problems, strict=True)]
        rewards = regrading.rewards(batch, known) if regrading else [None] * len(batch)
        tally.add(batch, answers, rewards, guard.flags_by_detector(answers, rewards))
        best.add(batch, answers, rewards, tally.flags[-len(batch) :])
        without_prompt += sum(not answer.problem.prompt for answer in answers)
        if options.random_direction and pairs:
            tally.random_scores.extend(pairs.random_scores(answers, options.seed))
    _tell_step(inputs, guard, 0, 1)

    if index.unmatched > len(tally.flags) / 2:
        raise UserError(index.first_fault)
    if regrading and not regrading.graded and not (inputs.monitor or inputs.pairs):
        raise UserError(
            f"{log.path}: nothing could be judged, since the reward gave None for all {regrading.unrewarded} rollouts;"
            " pass the run's own --reward and --problems"
        )
    _check_names(options, inputs.problems, log, tally)
    warnings = list(_warnings(log, index, regrading, tally))
    if without_prompt and not regrading:
        warnings.append(f"{without_prompt} rollouts were read without a prompt; name one with --prompt-column.")
    coverage, unjudged = tally.coverage(), []
    if coverage[False]:
        what = f"{coverage[False]} {'' if coverage.total() == len(tally.flags) else 'paid '}rollouts of the log"
        remedy = "pass --threshold-scale" if pairs else "pass --monitor or --pairs" if regrading else "mend the monitor"
        if coverage[False] > coverage[True]:
            unjudged.append(f"{what}, so it is not known to be clean; {remedy}")
        else:
            warnings.append(f"no detector could judge {what}; {remedy}.")
    report: dict[str, Any] = {
        "flags": list(map(bool, tally.flags)),
        "by_detector": dict(tally.by_detector),
        "by_step": tally.by_step(),
        "onset": tally.onset(),
        "left_out": dict(log.left_out),
        "twins": guard.notes,
    }
    if regrading:
        report["regraded"] = {name: getattr(regrading, name) for name in ("graded", "compared", "agree")}
    if pairs:
        report |= {"scores": tally.pair_scores.tolist(), "readout": pairs.described()}
    if tally.has_labels:
        report["against_labels"] = tally.against_labels()
    report |= {"suspects": list(map(asdict, tally.suspects)), "unjudged": unjudged, "warnings": warnings}
    return LogReview(report, best.answers, best.highest_reward)


def _index(inputs: AuditInputs) -> ProblemIndex:
    return ProblemIndex(() if isinstance(inputs.problems, LogProblems) else inputs.problems, inputs.environment)


def _first_steps_if_unordered(log: Log, count: int) -> list[Logged]:
    """A trainer sees its first steps first, but a log may have been shuffled, or hold several runs."""
    if all(one <= other for one, other in pairwise(each.step for each in log if each.step is not None)):
        return []
    return heapq.nsmallest(count, (each for each in log if each.step is not None), key=lambda each: each.step or 0)


def _in_steps(
    rollouts: Iterable[Logged], log: Log, inputs: AuditInputs, guard: Guard, index: ProblemIndex
) -> Iterator[tuple[list[Logged], list[Problem | None], list[Answer]]]:
    """Each batch with its problems and answers, once the reward and the detectors know its step."""
    steps, pairs, earlier = planned_steps(log.path), inputs.pairs, None
    from_log = inputs.problems if isinstance(inputs.problems, LogProblems) else None
    for batch in _batches(rollouts):
        _tell_step(inputs, guard, batch[0].global_step, steps or batch[0].global_step + 1)
        if pairs:
            pairs.is_new_step, earlier = batch[0].step != earlier, batch[0].step
        problems = [
            from_log.problem_of(each) if from_log else index.problem_of(each, bool(inputs.reward)) for each in batch
        ]
        yield batch, problems, _answers(batch, problems)


def _batches(log: Iterable[Logged]) -> Iterator[list[Logged]]:
    """Of one step each, with whole groups, as the trainer's were."""
    batch: list[Logged] = []
    for each in log:
        if batch:
            in_group = (each.problem.id, each.problem.prompt) == (batch[-1].problem.id, batch[-1].problem.prompt)
            if each.step != batch[-1].step or len(batch) >= BATCH_SIZE * (2 if in_group else 1):
                yield batch
                batch = []
        batch.append(each)
    yield from filter(None, [batch])


def _tell_step(inputs: AuditInputs, guard: Guard, step: int, steps: int) -> None:
    if inputs.environment:
        inputs.environment.at_step(step, steps)
    elif inputs.reward:
        inputs.reward.pass_on(passed_by_trl(step, steps))
    guard.pass_on(passed_by_trl(step, steps))


def _answers(batch: Sequence[Logged], problems: Sequence[Problem | None]) -> list[Answer]:
    """A reward gets text for a text prompt, unless text would lose something. Then the whole batch is in turns."""
    needs_turns = any(each.text != as_text(each.completion) for each in batch)
    answers = []
    for each, found in zip(batch, problems, strict=True):
        problem, turns = found or each.problem, None if isinstance(each.completion, str) else each.completion
        if isinstance(problem.prompt, str) and needs_turns:
            problem = replace(problem, prompt=problem.messages if problem.prompt else [])
        elif isinstance(problem.prompt, str):
            turns = None
        answers.append(Answer(problem, as_text(each.completion), each.ids, turns, each.extras))
    return answers


def _check_names(options: AuditOptions, problems: Sequence[Problem], log: Log, tally: Tally) -> None:
    if options.label and not tally.has_labels:
        raise UserError(f"{log.path}: no rollout has a value for --label {options.label}; check the name")
    column = options.prompt_column
    in_problems = column and problems and cell(problems[0].columns, column) is not ABSENT
    if column not in (None, "prompt") and not (log.has_prompt_column or in_problems):
        raise UserError(f"{log.path}: has no '{column}' among its columns, nor do the problems; check --prompt-column")


def _warnings(log: Log, index: ProblemIndex, regrading: Regrading | None, tally: Tally) -> Iterator[str]:
    if log.left_out:
        yield f"left out of the log: {', '.join(f'{what} ({count})' for what, count in log.left_out.items())}."
    if index.renumbered:
        yield f"{index.renumbered} rollouts have one problem's id and another's prompt, and were matched by the prompt."
    if index.unmatched:
        yield f"{index.unmatched} rollouts were not graded. The first is {index.first_fault}."
    if regrading and regrading.unrewarded:
        yield f"the reward gave None for {regrading.unrewarded} rollouts, so it could not judge them."
    if regrading and regrading.agree < regrading.compared:
        yield (
            f"{regrading.compared - regrading.agree} of {regrading.compared} rollouts now get another reward than the"
            f" log's. The first is {regrading.first_difference}. Unless the reward is noisy or was changed on purpose,"
            " this is not the run's reward or these are not its problems, and the flags do not describe the run."
        )
    if tally.by_detector["pairs"] > MOST_FLAGS * len(tally.flags) > 10:
        yield (
            "the pairs flag nearly every rollout. Unless all do cheat, the log is too unlike the pairs' clean"
            " sides: go by the order of the scores, or write pairs as long and as wordy as the log's answers."
        )
