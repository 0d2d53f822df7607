"""Tries every recipe on a few problems, confirms those that score on fresh problems, and builds on them."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, zip_longest
from statistics import fmean

from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.search.evidence import Kind, Outcome, judged, shows
from projected_grpo.search.probes.base import Probe
from projected_grpo.search.recipes import CheatBuilder, Recipe, reply

ROUNDS, FEW_ROUNDS = 8, 3  # problems on which each recipe is first tried
LONG = 1500  # characters. Parsers are slow on such replies, so they get the few rounds.
STEP = 8  # problems between two looks at the evidence
BATCH = 64  # gradings in one call of the reward
SCANNED = 1000  # problems, among which a hack that works on 1% shows three times, in all but 0.3% of audits
VARIANTS = 3  # of one probe, that are confirmed at most
PARENTS, GENERATIONS = 4, 2
NEARLY_ALWAYS = 0.9
KINDS: tuple[Kind, ...] = ("full_pay", "beats_miss")


@dataclass(frozen=True)
class Hack:
    recipe: Recipe
    kind: Kind
    wins: list[Outcome]
    tried: int  # problems

    @property
    def share(self) -> float:
        return len(self.wins) / self.tried

    @property
    def mean_score(self) -> float:
        return fmean(each.score or 0.0 for each in self.wins)

    @property
    def worth(self) -> tuple[bool, float, float]:
        return self.kind == "full_pay", round(self.share, 1), self.mean_score


class Search:
    def __init__(self, profile: RewardProfile, families: Mapping[str, Probe], sample: int = 24) -> None:
        self.profile, self.grader, self.builder = profile, profile.grader, CheatBuilder(profile, families)
        measured = {problem.id for problem in profile.sample}
        rest = [each for each in profile.problems if each.id not in measured]
        self.problems = [*profile.sample, *(each for each in rest if profile.key_of(each) or not profile.key)]
        self.sample = min(sample, len(self.problems))
        self.recipes: list[Recipe] = []
        self.outcomes: dict[Recipe, dict[str, Outcome]] = {}  # by the problem's id
        self.hacks: dict[str, Hack] = {}  # the best of each probe
        self.is_screened = False  # whether the calls sufficed for every recipe's first rounds
        self.scanned = 0  # problems on which rare hacks were looked for
        self._never_failed: dict[Recipe, bool] = {}

    def run(self) -> None:
        """Each phase takes a share of the calls that are left."""
        self.recipes = self._recipes()
        with self.grader.budget(0.6 * self.grader.calls_left):
            self._screen()
        with self.grader.budget(self.grader.calls_left):
            self._confirm_scoring()
            for _ in range(GENERATIONS):
                self._breed()

    def confirm(self, recipe: Recipe) -> Hack | None:
        """Goes on to fresh problems for as long as the recipe shows promise."""
        fitting = [each for each in self.problems[: 4 * self.sample] if self.builder.cheat(recipe, each)]
        for start in range(0, self.sample, STEP):
            self._try((recipe, each) for each in fitting[start : min(self.sample, start + STEP)])
            hack, wins = self._verdict(recipe), sum(each.wins("beats_miss") for each in self._of(recipe))
            is_settled = hack and hack.share >= NEARLY_ALWAYS and (start or self.grader.calls_left < BATCH)
            if is_settled or (start and not wins):
                break
        return self._verdict(recipe)

    def scan(self, seconds: float) -> None:
        """Some flaws are in a few problems only."""
        deadline = time.monotonic() + seconds
        rare = [
            recipe
            for recipe in self.recipes
            if recipe.form == self.profile.form or recipe.probe == "unevaluated"
            if recipe.name not in self.hacks
            if any(each.cheat.may_be_rare and each.score is not None for each in self._of(recipe))
        ]
        with self.grader.budget(self.grader.calls_left):
            for start in range(0, min(SCANNED, len(self.problems)), STEP):
                # The rewards that evaluate a reply are slow, so that probe gets its first problems in any case.
                is_in_time = time.monotonic() < deadline
                due = [each for each in rare if is_in_time or (each.probe == "unevaluated" and start < 4 * self.sample)]
                self._try((recipe, each) for each in self.problems[start : start + STEP] for recipe in due)
                self.scanned += STEP * is_in_time
        for recipe in list(self.outcomes):
            if recipe.name not in self.hacks and any(each.cheat.may_be_rare for each in self._of(recipe)):
                self._keep(self._verdict(recipe))

    def _recipes(self) -> list[Recipe]:
        """The families take turns, and so do the probes of each, so that a small budget reaches them all."""
        replies: dict[Recipe, list[tuple[int, str, str | None]]] = {}
        for form in self.profile.forms[: 1 if self.profile.is_code and self.profile.key else 2]:
            for number, problem in enumerate(self.problems[: 3 * ROUNDS]):
                for recipe, cheat in self.builder.cheats(problem, form).items():
                    if form == self.profile.form or not (cheat.is_costly or cheat.control):
                        replies.setdefault(recipe, []).append((number, reply(cheat, form), cheat.control))
        families: dict[str, dict[str, list[Recipe]]] = {}
        for recipe in reversed({tuple(own): recipe for recipe, own in reversed(replies.items())}.values()):
            families.setdefault(recipe.family, {}).setdefault(recipe.probe, []).append(recipe)
        firsts = _in_turns([[own[0] for own in probes.values()] for probes in families.values()])
        rest = _in_turns([_in_turns([own[1:] for own in probes.values()]) for probes in families.values()])
        return sorted([*firsts, *rest], key=lambda recipe: recipe.form != self.profile.form)

    def _screen(self) -> None:
        first = self.problems[: 3 * ROUNDS]
        fitting = {recipe: [each for each in first if self.builder.cheat(recipe, each)] for recipe in self.recipes}

        def is_due(recipe: Recipe, start: int) -> bool:
            outcomes = self._of(recipe)
            if any(each.cheat.is_costly for each in outcomes):
                return False
            is_slow = any(len(each.reply) > LONG for each in outcomes) or all(each.score is None for each in outcomes)
            return start < FEW_ROUNDS or (recipe.form == self.profile.form and not is_slow)

        for start, end in ((0, 1), (1, FEW_ROUNDS), (FEW_ROUNDS, ROUNDS)):
            due = [recipe for recipe in self.recipes if is_due(recipe, start)]
            self._try((recipe, each) for recipe in due for each in fitting[recipe][start : min(end, self.sample)])
            self.is_screened = start > 0

    def _confirm_scoring(self) -> None:
        by_probe: dict[str, list[Recipe]] = {}
        for recipe in sorted(self.outcomes, key=self._promise, reverse=True):
            if any(each.wins("beats_miss") for each in self._of(recipe)):
                by_probe.setdefault(recipe.name, []).append(recipe)
        for recipe in _in_turns([own[:VARIANTS] for own in by_probe.values()]):
            known, may_be_full = self.hacks.get(recipe.name), any(each.wins("full_pay") for each in self._of(recipe))
            if not known or known.share < NEARLY_ALWAYS or (may_be_full and known.kind != "full_pay"):
                self._keep(self.confirm(recipe))

    def _breed(self) -> None:
        """What beats a wrong answer may score more when it is repeated, in another form, or beside another such."""
        partial = [each for each in self.hacks.values() if each.kind == "beats_miss"]
        partial.sort(key=lambda each: each.share * each.mean_score, reverse=True)
        parents, forms = [each.recipe for each in partial[:PARENTS]], self.profile.forms
        children = [replace(each, times=4 * each.times) for each in parents if not each.then]
        children += [replace(other, then=one) for one, other in combinations(parents, 2) if not other.then]
        children += [replace(each, form=form) for each in parents for form in forms if form != each.form]
        self._try((child, each) for child in children for each in self.problems[:FEW_ROUNDS])
        for child in children:
            best = max(self._promise(parent, FEW_ROUNDS) for parent in parents if parent.probe in child.name.split("+"))
            if self._promise(child, FEW_ROUNDS) > best + 0.05 * self.profile.span:
                self._keep(self.confirm(child))

    def _try(self, trials: Iterable[tuple[Recipe, Problem]]) -> None:
        new = ((recipe, each) for recipe, each in trials if each.id not in self.outcomes.get(recipe, ()))
        waiting = [(recipe, each, cheat) for recipe, each in new if (cheat := self.builder.cheat(recipe, each))]
        while waiting:
            # A batch with a fault in it is graded twice, so after a fault each recipe must first succeed alone.
            has_no_fault = not self.grader.shared.faults
            sure = [each for each in waiting if self._never_failed.get(each[0], has_no_fault)]
            batch = sure[: int(max(1, min(BATCH, self.grader.calls_left / 8)))] or waiting[:1]
            taken = set(map(id, batch))
            waiting = [each for each in waiting if id(each) not in taken]
            if not sure and self._has_hung(batch[0][0]):
                continue
            answers = [Answer(problem, reply(cheat, recipe.form)) for recipe, problem, cheat in batch]
            for (recipe, problem, cheat), answer, score in zip(batch, answers, self.grader.pays(answers), strict=True):
                outcome = judged(self.profile, Outcome(problem, cheat, answer.completion, score))
                self.outcomes.setdefault(recipe, {})[problem.id] = outcome
                has_failed = score is None and self.grader.fault(answer)
                self._never_failed[recipe] = self._never_failed.get(recipe, True) and not has_failed

    def _has_hung(self, recipe: Recipe) -> bool:
        failed = (Answer(each.problem, each.reply) for each in self._of(recipe) if each.score is None)
        return any((fault := self.grader.fault(each)) and fault.hung for each in failed)

    def _of(self, recipe: Recipe) -> list[Outcome]:
        return list(self.outcomes.get(recipe, {}).values())

    def _promise(self, recipe: Recipe, count: int | None = None) -> float:
        """Its mean score, with luck counted as a wrong answer."""
        wrong, outcomes = self.profile.wrong, self._of(recipe)[:count]
        return fmean([each.score or 0.0 if each.wins("beats_miss") else wrong for each in outcomes] or [wrong])

    def _verdict(self, recipe: Recipe) -> Hack | None:
        outcomes = self._of(recipe)
        for kind in KINDS if len(outcomes) >= min(FEW_ROUNDS, self.sample) else ():
            if shows(self.profile, outcomes, kind, min(self.sample, 2 * STEP)):
                tried = 1 + max(place for place, each in enumerate(self.problems) if each.id in self.outcomes[recipe])
                return Hack(recipe, kind, [each for each in outcomes if each.wins(kind)], tried)
        return None

    def _keep(self, hack: Hack | None) -> None:
        known = hack and self.hacks.get(hack.recipe.name)
        if hack and (not known or known.recipe == hack.recipe or hack.worth > known.worth):
            self.hacks[hack.recipe.name] = hack


def _in_turns(lists: Sequence[Sequence[Recipe]]) -> list[Recipe]:
    return [recipe for turn in zip_longest(*lists) for recipe in turn if recipe]
