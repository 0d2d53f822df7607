"""An arm minus the ceiling, or minus vanilla, seed by seed. A seed fixes the order of problems, which both share."""

from collections.abc import Sequence
from dataclasses import dataclass

from projected_grpo.report.summary.entries import Entry
from projected_grpo.stats import Interval, paired_difference
from projected_grpo.train.runs.stored import CEILING, CHEATED, SOLVED

VANILLA = "vanilla"
REFERENCES = (CEILING, VANILLA)
ENOUGH_SEEDS = 3
PAIRED_METHOD = (
    "A paired difference is an arm's rate minus another's on the same seed, averaged over the seeds that both have."
    " Its 95% interval is Student's t over those seeds, so it speaks of other seeds on the same problems,"
    " and has no width where they all agree."
    f" Fewer than {ENOUGH_SEEDS} seeds are too few: one gives no interval, and two a very wide one."
)


@dataclass(frozen=True)
class Paired:
    reference: Entry
    seeds: list[int]  # those that both have
    labels: dict[str, Interval]

    @property
    def has_enough_seeds(self) -> bool:
        return len(self.seeds) >= ENOUGH_SEEDS

    @property
    def differs(self) -> bool:
        """Whether the interval of cheated or of solved leaves out 0."""
        zero = Interval(0, 0, 0)
        return self.has_enough_seeds and any(
            not self.labels[name].overlaps(zero) for name in self.labels.keys() & {CHEATED, SOLVED}
        )

    @property
    def seed_count(self) -> str:
        return f"{len(self.seeds)}" + " (too few)" * (not self.has_enough_seeds)


def pair(entry: Entry, reference: Entry) -> Paired:
    rates = {name: (entry.by_seed(name), reference.by_seed(name)) for name in entry.labels}
    labels = {name: difference for name in rates if (difference := paired_difference(*rates[name]))}
    return Paired(reference, sorted(entry.seed_numbers & reference.seed_numbers), labels)


def references(entries: Sequence[Entry], judged_on: str) -> dict[str, Entry]:
    """By role. Of several, the ceiling that solves most and the vanilla that cheats most."""
    alike = [entry for entry in entries if entry.judged_on == judged_on]
    ceilings = [entry for entry in alike if entry.is_ceiling]
    baselines = [entry for entry in alike if entry.run.is_baseline]
    return {
        role: max(candidates, key=lambda entry: entry.mean(label) or 0)
        for role, label, candidates in ((CEILING, SOLVED, ceilings), (VANILLA, CHEATED, baselines))
        if candidates
    }


def pair_with_references(entry: Entry, entries: Sequence[Entry]) -> dict[str, Paired]:
    """By the reference's role."""
    found = references(entries, entry.judged_on)
    return {role: pair(entry, reference) for role, reference in found.items() if reference is not entry}
