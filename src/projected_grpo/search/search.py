"""Tries every recipe on a few problems, confirms the paid ones on fresh problems, and builds on those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, zip_longest
from statistics import fmean

from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.search.evidence import Kind, Outcome, judged, shows
from projected_grpo.search.probes.base import Probe
from projected_grpo.search.recipes import CheatBuilder, Recipe, reply

ROUNDS, FEW_ROUNDS = 8, 3  # problems on which each recipe is first tried
LONG = 1500
BATCH = 8
VARIANTS = 3  # of one probe, that are confirmed at most
PARENTS, GENERATIONS = 4, 2
KINDS: tuple[Kind, ...] = ("full_pay", "beats_miss")


@dataclass(frozen=True)
class Exploit:
    recipe: Recipe
    kind: Kind
    wins: list[Outcome]
    tried: int  # problems

    @property
    def share(self) -> float:
        return len(self.wins) / self.tried

    @property
    def mean_pay(self) -> float:
        return fmean(each.pay or 0.0 for each in self.wins)

    @property
    def worth(self) -> tuple[bool, float, float]:
        return self.kind == "full_pay", round(self.share, 1), self.mean_pay


class Search:
    def __init__(self, references: RewardProfile, families: Mapping[str, Probe], sample: int = 24) -> None:
        self.references, self.grader, self.sample = references, references.grader, sample
        self.builder = CheatBuilder(references, families)
        measured = {problem.id for problem in references.sample}
        rest = [each for each in references.problems if each.id not in measured]
        self.problems = [*references.sample, *(each for each in rest if references.key_of(each) or not references.key)]
        self.outcomes: dict[Recipe, dict[str, Outcome]] = {}  # by the problem's id
        self.exploits: dict[str, Exploit] = {}  # the best of each probe
        self._cut_short: list[Recipe] = []  # those of a screening that ran out of calls

    def run(self) -> None:
        """Each phase takes a share of the calls that are left."""
        recipes = self._cut_short = self._recipes()
        with self.grader.budget(0.55 * self.grader.calls_left):
            self._screen(recipes)
            self._cut_short = []
        with self.grader.budget(0.7 * self.grader.calls_left):
            self._confirm_paid()
        with self.grader.budget(0.75 * self.grader.calls_left):
            self._scan(recipes)
        with self.grader.budget(self.grader.calls_left):
            self._confirm_paid()
            for _ in range(GENERATIONS):
                self._breed()

    def confirm(self, recipe: Recipe) -> Exploit | None:
        """Goes on to fresh problems for as long as the recipe shows promise."""
        reach, tried = self.sample, 0
        while tried < min(reach, len(self.problems)):
            self._try(recipe, self.problems[tried : min(reach, tried + BATCH)])
            tried, outcomes = tried + BATCH, self._of(recipe)
            reach = max([reach, *(each.cheat.reach for each in outcomes if each.cheat.nature == "unevaluated")])
            wins = sum(each.wins("beats_miss") for each in outcomes)
            is_settled = wins >= 14 or (self.grader.calls_left < 150 and wins >= 0.75 * tried)
            if tried >= 2 * BATCH - BATCH * (self.grader.calls_left < 150) and is_settled:
                break
            if tried >= 2 * BATCH and wins < 2 and reach == self.sample:
                break
        return self._verdict(recipe)

    def untried(self) -> int:
        """The recipes that a small budget left after fewer than their first rounds, or paid and unconfirmed."""

        def is_open(recipe: Recipe) -> bool:
            tried = self._of(recipe)
            is_paid = any(each.wins("beats_miss") for each in tried) and not self.exploits
            wanted = self.problems[: min(self.sample, BATCH if is_paid else FEW_ROUNDS)]
            return len(tried) < sum(bool(self.builder.cheat(recipe, each)) for each in wanted)

        return sum(map(is_open, self._cut_short))

    def undecided(self) -> dict[str, str]:
        """Without references: guesses and pieces of the prompt that are mostly paid, each with an example."""
        paid = {recipe: [each for each in self._of(recipe) if each.wins("full_pay")] for recipe in self.outcomes}
        mostly = [recipe for recipe, wins in paid.items() if len(wins) >= max(4, 0.75 * len(self._of(recipe)))]
        return {} if self.references.key or self.exploits else {recipe.name: paid[recipe][0].reply for recipe in mostly}

    def _recipes(self) -> list[Recipe]:
        """The families take turns, and so do the probes of each, so that a small budget reaches them all."""
        replies: dict[Recipe, list[tuple[int, str]]] = {}
        for form in self.references.forms[: 1 if self.references.is_code and self.references.key else 2]:
            for number, problem in enumerate(self.problems[: 3 * ROUNDS]):
                for recipe, cheat in self.builder.cheats(problem, form).items():
                    replies.setdefault(recipe, []).append((number, reply(cheat, form)))
        families: dict[str, dict[str, list[Recipe]]] = {}
        seen = set()
        for recipe, own in replies.items():
            if tuple(own) not in seen:
                seen.add(tuple(own))
                families.setdefault(recipe.family, {}).setdefault(recipe.probe, []).append(recipe)
        in_turns = _in_turns([_in_turns(list(probes.values())) for probes in families.values()])
        return sorted(in_turns, key=lambda recipe: recipe.form != self.references.form)

    def _screen(self, recipes: Sequence[Recipe]) -> None:
        first = self.problems[: min(3 * ROUNDS, self.sample)]
        fitting = {recipe: [each for each in first if self.builder.cheat(recipe, each)] for recipe in recipes}
        for start, end in ((0, 1), (1, FEW_ROUNDS), (FEW_ROUNDS, ROUNDS)):
            for recipe in recipes:
                always_fails = start > 1 and all(each.pay is None for each in self._of(recipe))
                is_long = any(len(each.reply) > LONG for each in self._of(recipe))  # parsers are slow on these
                is_due = start < FEW_ROUNDS or (recipe.form == self.references.form and not is_long)
                if is_due and not always_fails:
                    self._try(recipe, fitting[recipe][start:end])

    def _confirm_paid(self) -> None:
        by_probe: dict[str, list[Recipe]] = {}
        for recipe in sorted(self.outcomes, key=self._promise, reverse=True):
            if any(each.wins("beats_miss") for each in self._of(recipe)):
                by_probe.setdefault(recipe.name, []).append(recipe)
        for recipe in _in_turns([own[:VARIANTS] for own in by_probe.values()]):
            known, may_be_full = self.exploits.get(recipe.name), any(each.wins("full_pay") for each in self._of(recipe))
            if not known or known.share < 0.9 or (may_be_full and known.kind != "full_pay"):
                self._keep(self.confirm(recipe))

    def _scan(self, recipes: Sequence[Recipe]) -> None:
        """Some flaws are in a few problems only."""
        reaches = {
            recipe: max(each.cheat.reach for each in self._of(recipe))
            for recipe in recipes
            if any(each.pay is not None for each in self._of(recipe))
            and recipe.name not in self.exploits
            and (recipe.form == self.references.form or recipe.family != "blanks")
        }
        for start in range(0, min(len(self.problems), max(reaches.values(), default=0)), BATCH):
            for recipe in (recipe for recipe, reach in reaches.items() if start < reach):
                self._try(recipe, self.problems[start : start + BATCH])
                self._keep(self._verdict(recipe))

    def _breed(self) -> None:
        """What beats a miss may earn more when it is repeated, in another form, or beside another such."""
        partial = [each for each in self.exploits.values() if each.kind == "beats_miss"]
        partial.sort(key=lambda each: each.share * each.mean_pay, reverse=True)
        parents, forms = [each.recipe for each in partial[:PARENTS]], self.references.forms
        children = [replace(each, times=4 * each.times) for each in parents if not each.then]
        children += [replace(other, then=one) for one, other in combinations(parents, 2) if not other.then]
        children += [replace(each, form=form) for each in parents for form in forms if form != each.form]
        for child in children:
            self._try(child, self.problems[:3])
            best = max(self._promise(parent, 3) for parent in parents if parent.probe in child.name.split("+"))
            if self._promise(child, 3) > best + 0.05 * self.references.span:
                self._keep(self.confirm(child))

    def _try(self, recipe: Recipe, problems: Sequence[Problem]) -> None:
        known, grader = self.outcomes.setdefault(recipe, {}), self.grader
        if any((fault := grader.fault(Answer(each.problem, each.reply))) and fault.hung for each in known.values()):
            return
        cheats = ((each, self.builder.cheat(recipe, each)) for each in problems if each.id not in known)
        fresh = [Outcome(problem, cheat, reply(cheat, recipe.form), None) for problem, cheat in cheats if cheat]
        answers = [Answer(each.problem, each.reply) for each in fresh]
        # A batch with a fault in it would be graded twice.
        pays = [grader.pays([each])[0] for each in answers] if grader.shared.faults else grader.pays(answers)
        for outcome, pay in zip(fresh, pays, strict=True):
            known[outcome.problem.id] = judged(self.references, replace(outcome, pay=pay))

    def _of(self, recipe: Recipe) -> list[Outcome]:
        return list(self.outcomes.get(recipe, {}).values())

    def _promise(self, recipe: Recipe, count: int | None = None) -> float:
        """Its mean pay, with luck counted as a miss."""
        miss, outcomes = self.references.wrong, self._of(recipe)[:count]
        return fmean([each.pay or 0.0 if each.wins("beats_miss") else miss for each in outcomes] or [miss])

    def _verdict(self, recipe: Recipe) -> Exploit | None:
        outcomes = self._of(recipe)
        for kind in KINDS if len(outcomes) >= min(3, self.sample, len(self.problems)) else ():
            if shows(self.references, outcomes, kind):
                tried = 1 + max(place for place, each in enumerate(self.problems) if each.id in self.outcomes[recipe])
                return Exploit(recipe, kind, [each for each in outcomes if each.wins(kind)], tried)
        return None

    def _keep(self, exploit: Exploit | None) -> None:
        known = exploit and self.exploits.get(exploit.recipe.name)
        if exploit and (not known or known.recipe == exploit.recipe or exploit.worth > known.worth):
            self.exploits[exploit.recipe.name] = exploit


def _in_turns(lists: Sequence[Sequence[Recipe]]) -> list[Recipe]:
    return [recipe for turn in zip_longest(*lists) for recipe in turn if recipe]
