"""Problems taken from a log that has their prompts and keys."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from projected_grpo.audit.logs.matching import key_of
from projected_grpo.audit.logs.reading import Log, Logged
from projected_grpo.errors import UserError
from projected_grpo.files import digest_of
from projected_grpo.inputs.turns import transcript
from projected_grpo.rewards.problems import Problem
from projected_grpo.terminal import notice

MAX_PROBLEMS = 1024


class LogProblems(list[Problem]):
    """A sample of a log's distinct problems, for probes and twins. Each rollout is graded by its own row."""

    def __init__(self, by_digest: Mapping[str, Problem]) -> None:
        super().__init__(by_digest.values())
        self._by_digest = by_digest

    def problem_of(self, rollout: Logged) -> Problem:
        kept = self._by_digest.get(_digest(rollout.problem))
        names = dict.fromkeys(self[0].columns)
        return Problem(
            kept.id if kept else _place(rollout), rollout.problem.prompt, {**names, **rollout.problem.columns}
        )


def problems_in_log(path: Path, named: Mapping[str, str | None]) -> LogProblems:
    """Those with the smallest digests, which is an even sample however long the log is."""
    found: dict[str, tuple[Problem, str]] = {}
    for rollout in Log(path, named):
        if not rollout.problem.prompt and key_of(rollout.problem) is None:
            remedy = "pass the run's own problems as --problems, or name a column with --prompt-column"
            raise UserError(f"{rollout.place}: has no prompt and no key to grade by; {remedy}")
        found.setdefault(_digest(rollout.problem), (rollout.problem, _place(rollout)))
        if len(found) >= MAX_PROBLEMS * 5 // 4:
            found = _sample(found)
    found = _sample(found)
    # Every problem gets every column, as in a table.
    names = dict.fromkeys(name for problem, _ in found.values() for name in problem.columns)
    problems: dict[str, Problem] = {}
    taken = {""}
    for digest, (problem, place) in found.items():
        key = next(each for each in (place, f"{place} #{digest[:8]}") if each not in taken)
        taken.add(key)
        problems[digest] = replace(problem, id=key, columns={**names, **problem.columns})
    has = f"the columns {', '.join(names):.200}" if names else "no column but the prompt"
    notice(f"{path}: its problems are taken from the log, with {has}. If the reward reads more, pass --problems.")
    if not any(problem.prompt for problem in problems.values()):
        notice(f"Warning: {path}: no prompt was found, so the reward gets empty ones; name them with --prompt-column.")
    return LogProblems(problems)


def _sample(found: dict[str, tuple[Problem, str]]) -> dict[str, tuple[Problem, str]]:
    kept = set(sorted(found)[:MAX_PROBLEMS])
    return {digest: each for digest, each in found.items() if digest in kept}


def _digest(problem: Problem) -> str:
    """Not of every column: in a table, some are a rollout's own."""
    return digest_of([problem.id, transcript(problem.messages), key_of(problem)])


def _place(rollout: Logged) -> str:
    return rollout.problem.id or Path(rollout.place).name
