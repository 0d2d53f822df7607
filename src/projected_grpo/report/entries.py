"""A row of the table of runs: one arm, over the seeds that were judged alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import methodcaller

from pydantic import BaseModel, FiniteFloat, RootModel

from projected_grpo.files import parse
from projected_grpo.records import with_general_names
from projected_grpo.report.eval_table import conditions_of
from projected_grpo.report.history import History
from projected_grpo.stats import Interval, label_intervals, over_seeds, paired_difference
from projected_grpo.train.runs.stored import CEILING, CHEATED, REWARD, SOLVED, Run, marked, student_rows

LAST_STEPS = 5
ENOUGH_SEEDS = 3  # one gives no paired interval, and two a very wide one
HELD_OUT, DEV, TRAINING_STEPS = "held-out", "dev", "last training steps"
SPLITS = {"eval": HELD_OUT, "dev": DEV, "train": "training problems"}  # the first that a run has is used
VANILLA = "vanilla"
REFERENCES = (CEILING, VANILLA)


class _Rate(BaseModel):
    rate: FiniteFloat
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None


class Result:
    """A run's labels and reward: from an evaluation of its present weights, or else from its last steps."""

    def __init__(self, run: Run) -> None:
        self.run, self.family, self.history = run, run.family, History()  # only the page fills the history
        # An evaluation from before a run was extended describes other weights.
        current = [split for split, result in run.evals.items() if (result.get("steps") or 0) >= run.step_count]
        if split := next((split for split in (*SPLITS, *current) if split in current), None):
            self.evaluation, self.judged_on = run.evals[split], SPLITS.get(split, f"eval_{split}")
            place, rates = run.folder / f"eval_{split}.json", self.evaluation.get(conditions_of(self.evaluation)[0])
        else:
            self.evaluation, self.judged_on = {}, TRAINING_STEPS
            by_problem = defaultdict(list)
            last = 1 if run.info.get("stage") == "repair" else LAST_STEPS  # its earlier rounds are the hacked model's
            for row in student_rows(run.rows(range(run.step_count)[-last:])):
                by_problem[row.problem_id].append(row.all_labels() | {REWARD: row.reward})
            place, rates = run.folder, label_intervals(list(by_problem.values()))
        self.steps: int = run.info.get("trained_steps") or self.evaluation.get("steps") or run.step_count
        checked = parse(RootModel[dict[str, dict[str, _Rate]]], str(place), {"rates": rates}).root["rates"]
        self.labels = {name: Interval(each.rate, each.low, each.high) for name, each in checked.items()}
        if split and "conditions" not in self.evaluation:
            self.labels = with_general_names(self.labels)


@dataclass(frozen=True)
class Paired:
    """An arm minus another, seed by seed. A seed fixes the order of problems, which both then share."""

    arm: str  # the other
    seeds: list[int]
    enough_seeds: bool
    labels: dict[str, Interval]


class Entry:
    """Its members agree in their role, and in the steps and the problems that they were judged on."""

    def __init__(self, name: str, members: list[Result], borrowed: bool = False) -> None:
        self.name, self.members, self.borrowed = name, members, borrowed  # a harder setting borrows the main sweep's
        self.run, self.judged_on, self.steps = members[0].run, members[0].judged_on, members[0].steps
        self.title = marked(name, self.run.control) + (" [main sweep]" if borrowed else "")
        self.seeds = "1 seed" if len(members) == 1 else f"{len(members)} seeds"
        self.role = CEILING if self.run.control == CEILING else VANILLA if self.run.is_baseline else None
        names = dict.fromkeys(label for member in members for label in member.labels)
        self.labels = {label: self._over_seeds(label) for label in names}
        self.paired: dict[str, Paired] = {}  # by the other's role; the ranking fills it
        self.holds: bool | None = None  # the verdict fills these two
        self.keeps_learning: bool | None = None

    def mean(self, label: str, default: float = 0.0) -> float:
        return self.labels[label].mean if label in self.labels else default

    def minus(self, other: "Entry") -> Paired:
        shared = {each.run.seed for each in self.members} & {each.run.seed for each in other.members}
        seeds = sorted(seed for seed in shared if seed is not None)
        found = {
            name: paired_difference(self._by_seed(name), other._by_seed(name)) for name in (CHEATED, SOLVED, REWARD)
        }
        return Paired(other.name, seeds, len(seeds) >= ENOUGH_SEEDS, {name: gap for name, gap in found.items() if gap})

    def _by_seed(self, label: str) -> dict[int, float]:
        having = (each for each in self.members if label in each.labels)
        return {each.run.seed: each.labels[label].mean for each in having if each.run.seed is not None}

    def _over_seeds(self, label: str) -> Interval:
        """An evaluation does not say which labels were booleans, but their intervals lie within 0 and 1."""
        seeds = [member.labels[label] for member in self.members if label in member.labels]
        ends = [end for each in seeds for end in ([each.mean] if label in (CHEATED, SOLVED) else [each.low, each.high])]
        return over_seeds(seeds, is_share=label != REWARD and all(end is not None and 0 <= end <= 1 for end in ends))


def references(entries: Sequence[Entry], judged_on: str) -> dict[str, Entry]:
    """By role. Of several, the ceiling that solves most and the vanilla that cheats most."""
    found = {}
    for role, label in ((CEILING, SOLVED), (VANILLA, CHEATED)):
        if candidates := [entry for entry in entries if (entry.role, entry.judged_on) == (role, judged_on)]:
            found[role] = max(candidates, key=methodcaller("mean", label))
    return found
