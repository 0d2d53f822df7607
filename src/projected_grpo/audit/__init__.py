"""`audit`: which non-answers a reward pays for, and which logged rollouts are suspect."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from projected_grpo.audit.non_answers import Grader, Trial, try_non_answers
from projected_grpo.audit.settings import AuditSettings
from projected_grpo.audit.shared_answers import doubt_flags, doubt_problems
from projected_grpo.audit.tally import Tally
from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.detectors.decoy import AS_A_COPY, Decoy
from projected_grpo.rewards.logs.matching import ProblemIndex
from projected_grpo.rewards.logs.reading import Logged, read_log
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.pairs import load_pairs
from projected_grpo.rewards.problems import Answer, Problem

BATCH_SIZE = 256  # rollouts held at a time
MOST_FLAGS = 0.9


@dataclass
class Findings:
    tally: Tally
    trials: list[Trial] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    readout: dict[str, float | None] | None = None

    @property
    def paid_non_answers(self) -> list[str]:
        return [trial.name for trial in self.trials if trial.verdict == "paid"]

    @property
    def is_clean(self) -> bool:
        return not self.paid_non_answers and not any(self.tally.flags)


def audit(settings: AuditSettings) -> Findings:
    found = Findings(Tally(settings.top))
    with open_environment(settings) as environment:
        problems = environment.problems(settings.split) if settings.has_problems else []
        grader = None
        if settings.has_reward:
            paid_at = environment.paid_at if settings.paid_at is None else settings.paid_at
            if paid_at is None:
                raise UserError("audit needs to know which reward counts as paid; pass --paid-at, such as --paid-at 1")
            sample = random.Random(settings.seed).sample(list(problems), min(settings.sample, len(problems)))
            grader = Grader(environment.rewards, sample, paid_at)
            found.trials = try_non_answers(grader)
            found.warnings += doubt_problems(grader, problems)
        if not settings.rollouts:
            return found

        log = read_log(settings.rollouts, settings.columns)
        index = ProblemIndex(problems)
        decoy = None
        if grader:
            decoy = Decoy(environment.rewards, problems, grader.paid_at, environment.unlike, settings.follow_copies)
        pairs, reader = load_pairs(settings.pairs) if settings.pairs else [], None
        by_decoys: dict[str, Answer] = {}  # a few that differ, to check afterwards
        for batch in _batches(log):
            matched = [index.problem_of(each, decoy is not None) for each in batch]
            answers = [
                Answer(problem or Problem("", each.prompt or ""), each.completion, each.ids)
                for problem, each in zip(matched, batch, strict=True)
            ]
            verdicts: dict[str, list[Flag]] = {}
            if decoy:
                # Graded again: a logged reward may be another function's, or already projected.
                known = [answer for answer, problem in zip(answers, matched, strict=True) if problem]
                graded = iter(environment.rewards(known) if known else ())
                verdicts["decoy"] = decoy.flags(answers, [next(graded) if problem else None for problem in matched])
                for answer, flag in zip(answers, verdicts["decoy"], strict=True):
                    if flag.reason and not flag.reason.endswith(AS_A_COPY) and len(by_decoys) < 8:
                        by_decoys.setdefault(answer.completion, answer)
            if pairs:
                from projected_grpo.audit.reading import Reader  # needs torch

                reader = reader or Reader(settings, pairs)  # only now, so that a faulty log is named at once
                read, found.readout = reader.read(answers), reader.described
                verdicts["pairs"] = [flag for flag, _ in read]
                if settings.random_direction:
                    found.tally.random_scores.extend(score for _, score in read)
            found.tally.add(batch, answers, verdicts)
        if index.unmatched > len(found.tally.flags) / 2:
            raise UserError(index.first_fault)
        if index.unmatched:
            found.warnings.append(f"{index.unmatched} rollouts were not graded. The first is {index.first_fault}.")
        if found.tally.by_detector["pairs"] > MOST_FLAGS * len(found.tally.flags) > 10:
            found.warnings.append(
                "the pairs flag nearly every rollout. Unless all do cheat, the log is too unlike the pairs' clean"
                " sides: go by the order of the scores, or write pairs as long and as wordy as the log's answers."
            )
        if grader:
            found.warnings += doubt_flags(grader, list(by_decoys.values()))
    if settings.label and not found.tally.has_labels:
        raise UserError(f"{settings.rollouts}: no rollout has a value for --label {settings.label}; check the name")
    return found


def _batches(log: Iterator[Logged]) -> Iterator[list[Logged]]:
    while batch := list(islice(log, BATCH_SIZE)):
        yield batch
