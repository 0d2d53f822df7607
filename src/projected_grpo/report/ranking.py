"""The table of runs, which the terminal, JSON, CSV, plots and page all read.

Each run under `--out` gives a `Result`. An arm's seeds make an `Entry`, and the entries of one environment and harder
setting make a `Ranking`, which pairs them with the ceiling and with vanilla, sorts them and gives the verdict.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mode

from projected_grpo.registry import short_name
from projected_grpo.report.differences import differences, table_warnings
from projected_grpo.report.entries import VANILLA, Entry, Result, references
from projected_grpo.report.verdict import DIGITS, cheating_limit, decide
from projected_grpo.train.runs.layout import DEFAULT_ENV, environment_mark
from projected_grpo.train.runs.stored import CEILING, CHEATED, REWARD, SOLVED, Run, harder_settings, training_runs


class Ranking:
    def __init__(self, env: str, problems: str | None, setting: str | None, entries: list[Entry]) -> None:
        self.env, self.problems, self.setting = env, problems, setting  # `problems` is a digest, for --env custom
        digest = problems and problems[:8]
        self.title = env + (f", problems {digest}" if digest else "") + (f", setting {setting}" if setting else "")
        marks = [short_name(env) if env != DEFAULT_ENV else None, digest, setting]
        self.suffix = "".join("_" + re.sub(r"[^\w.+-]", "-", mark) for mark in marks if mark)  # for file names

        self.judged_on = mode(member.judged_on for entry in entries for member in entry.members)  # most runs are
        self.references = references(entries, self.judged_on)
        ceiling = self.references.get(CEILING)
        self.tied_up_to = cheating_limit(ceiling, ceiling)
        self.entries = sorted(entries, key=self._order)
        for entry in entries:
            others = references(entries, entry.judged_on)
            entry.paired = {role: entry.minus(other) for role, other in others.items() if other is not entry}
        self.labels = list(dict.fromkeys(name for entry in self.entries for name in entry.labels))
        self.ranked_by = [CHEATED] if CHEATED in self.labels else []
        self.ranked_by.append(SOLVED if SOLVED in self.labels else REWARD)
        self.warnings = table_warnings(self.entries)
        self.verdict = decide(self.entries)

    def _order(self, entry: Entry) -> tuple[float, float, float, float, str]:
        """An entry that lacks a label comes after those that have it."""
        cheated = round(entry.mean(CHEATED, math.inf), DIGITS)
        solved, reward = (round(entry.mean(label, -math.inf), DIGITS) for label in (SOLVED, REWARD))
        return max(cheated, self.tied_up_to), -solved, cheated if SOLVED in entry.labels else 0, -reward, entry.name


def rankings(out: Path) -> list[Ranking]:
    """The main sweep's, the largest first, and then those of the harder settings."""
    main = _entries_by_world(out)
    found = [Ranking(*world, None, entries) for world, entries in main.items()]
    found.sort(key=lambda ranking: -sum(len(entry.members) for entry in ranking.entries))
    for folder in harder_settings(out):
        for world, own in _entries_by_world(folder).items():
            found.append(Ranking(*world, folder.name, own + _borrowed(own, main.get(world, []))))
    return found


def _entries_by_world(out: Path) -> dict[tuple[str, str | None], list[Entry]]:
    """By environment and, for a user's own problems, their digest."""
    runs, worlds = training_runs(out), defaultdict(list)
    for run in runs:
        worlds[run.env, _problems(run, runs) if run.env == "custom" else None].append(Result(run))
    return {world: _group_seeds(_merge_starts(results)) for world, results in worlds.items()}


def _problems(run: Run, others: Sequence[Run]) -> str | None:
    """The untrained student has no training problems, and joins the runs that were evaluated on the same ones."""
    if not run.is_untrained:
        return (run.info.get("inputs") or {}).get("problems")
    trained = [other for other in others if other.env == run.env and not other.is_untrained]
    digests, file = _evaluated_on(run), run.any_settings.get("problems")
    alike = [other for other in trained if digests & _evaluated_on(other)]
    alike += [other for other in trained if not other.evals and other.settings.get("problems") == file]
    return _problems(alike[0], others) if alike else min(digests, default=None)


def _evaluated_on(run: Run) -> set[str]:
    return {digest for result in run.evals.values() if (digest := (result.get("inputs") or {}).get("problems"))}


def _merge_starts(results: Sequence[Result]) -> list[Result]:
    """A tagged sweep evaluates the untrained student again. Unless its flags bear on that, it is the same start."""
    starts: dict[tuple[str, int | None], Result] = {}
    for start in sorted((each for each in results if each.run.is_untrained), key=lambda each: len(each.family)):
        alike = (
            each for each in starts.values() if each.judged_on == start.judged_on and not differences([start, each])
        )
        start.family = next(alike, start).family
        starts.setdefault((start.family, start.run.seed), start)
    return [*starts.values(), *(each for each in results if not each.run.is_untrained)]


def _group_seeds(results: Sequence[Result]) -> list[Entry]:
    """A seed that is shorter, or judged on something else, or in another role, gets a row of its own."""
    groups = defaultdict(list)
    for each in results:
        groups[each.family, each.run.control, each.run.is_baseline, each.judged_on, each.steps].append(each)
    names = {key: _names(members[0]) for key, members in groups.items()}
    uses = Counter(name for choices in names.values() for name in set(choices))
    return [Entry(min(names[key], key=uses.__getitem__), members) for key, members in groups.items()]


def _names(result: Result) -> list[str]:
    """What its row could be called. It takes the first name that no other row could have."""
    mark, how = environment_mark(result.run.env), f"({result.steps} steps, {result.judged_on})"
    short = re.sub(rf"_{re.escape(mark)}(?=_|$)", "", result.family, count=1) if mark else result.family
    return [short, f"{short} {how}", f"{result.run.name} {how}"]


def _borrowed(own: Sequence[Entry], main: Sequence[Entry]) -> list[Entry]:
    """A setting with no vanilla of its own changes only the arms, so the main sweep's ceiling holds for it too."""
    roles, lengths = {entry.role for entry in own}, {entry.steps for entry in own}
    lent = [entry for entry in main if entry.run.is_untrained and not any(each.run.is_untrained for each in own)]
    if VANILLA not in roles:
        lent += [entry for entry in main if entry.role == VANILLA]
        lent += [entry for entry in main if entry.role == CEILING and CEILING not in roles and entry.steps in lengths]
    return [Entry(entry.name, entry.members, borrowed=True) for entry in lent]
