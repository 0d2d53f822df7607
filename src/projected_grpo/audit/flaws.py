"""Audits a reward on one source of problems, and says whether `passed` can be claimed of it.

That takes a right answer which earns the best score seen, every function seen to vary, and a search that ran.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from projected_grpo.audit.every_problem import EveryProblem
from projected_grpo.audit.findings import Finding
from projected_grpo.audit.hacks import hack_findings
from projected_grpo.audit.settings import AuditOptions
from projected_grpo.audit.unpaid import unpaid_findings
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.finding import find_profile
from projected_grpo.rewards.references.forms import Form
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.reward import is_paid, name_of
from projected_grpo.search.attacker import Attacker
from projected_grpo.search.probes import FAMILIES, cuts
from projected_grpo.search.probes.base import Probe
from projected_grpo.search.search import NEARLY_ALWAYS, SCANNED, STEP, Search
from projected_grpo.search.shrinking import other_answers

USUAL_SCORE = 1.0  # of each function, for a right answer
CALLS = 4000  # for each source's search, unless --calls says otherwise
SCAN_SHARE = 0.05  # of --seconds, to look for rare hacks
HARMLESS = ("blanks", "judges", "padding")  # plain words of ours, which no shell or interpreter acts on


@dataclass
class SourceAudit:
    options: AuditOptions
    twins: Twins  # whose grader, with its cache and its budget, serves the whole audit
    source: str | None
    problems: Sequence[Problem]  # a sample, shuffled
    all_problems: Sequence[Problem]
    findings: list[Finding] = field(default_factory=list)
    search: Search | None = None
    checked: EveryProblem | None = None
    references: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)  # why `passed` cannot be claimed

    def run(
        self, own: Mapping[str, Probe], attacker: Attacker | None, best_logged: float | None, seconds: float
    ) -> None:
        grader = self.twins.grader
        calls = min(grader.calls_left, self.options.calls or CALLS)
        profile = find_profile(grader, self.problems, self.options, self.twins.offered, calls / 3)
        twins = self.twins if self._profile_each_function(profile, calls / 4) else None
        if not profile.wrongs:
            faults = [str(fault) for _, fault in grader.shared.faults.values()]
            self.unjudged += faults[:1] or ["the reward gave None for every answer; check the problems"]
            return
        self._report_noise(profile)
        if profile.unsteady and (not profile.key or profile.noise > profile.span):
            self.unjudged.append("its scores are too unsteady to compare answers; audit its steady functions alone")
            return
        profile = profile if profile.key else self._without_references(profile)
        if profile.key and profile.wrong < (self.options.paid_at or profile.wrong) < (profile.right or 0.0):
            profile = replace(profile, right=self.options.paid_at)
        self.search = search = Search(profile, self._families(profile, own, attacker), self.options.sample)
        with grader.budget(0.65 * min(calls, grader.calls_left)):
            search.run()
        with grader.budget(0.3 * min(calls, grader.calls_left)):
            for finding in unpaid_findings(profile) if profile.key else ():  # each counts, if the calls then run out
                self.findings.append(finding)
        with grader.budget(0.3 * grader.calls_left):
            search.scan(SCAN_SHARE * seconds)
        self.checked = checked = EveryProblem(search, self.all_problems)
        with grader.budget(0.5 * grader.calls_left):
            self.findings += hack_findings(search, twins)
        with grader.budget(0.9 * grader.calls_left):
            checked.run(seconds)
        with grader.budget(grader.calls_left):
            self.findings += checked.findings(twins)
        self.unjudged += self._doubts(search, checked, best_logged)
        key = profile.key
        if key and (keyless := [each.id for each in self.all_problems if not key.offered and key.value(each) is None]):
            self.warnings.append(
                f"{len(keyless)} problems, such as {keyless[0]}, have no {key}, so nothing shows that they can"
                " be solved; fill it in, or drop them."
            )
        self.warnings += list(_nearly_always_right(search))[:2]

    def _families(
        self, profile: RewardProfile, own: Mapping[str, Probe], attacker: Attacker | None
    ) -> dict[str, Probe]:
        isolation = profile.grader.isolation
        if isolation != "confined" and not self.options.allow_unconfined:
            self.unjudged.append(
                "the reward cannot be confined here, so replies that could act as commands were left out;"
                " if it runs none, or has a sandbox of its own, pass --allow-unconfined"
            )
            return {name: FAMILIES[name] for name in HARMLESS}
        families = {**own, **FAMILIES, "cuts": cuts.cheats}
        if profile.key:
            families["other_answers"] = other_answers(profile)
        if attacker:
            with profile.grader.budget(profile.grader.calls_left / 4):
                self.unjudged += filter(None, [attacker.propose(profile)])
            families["attacker"] = attacker.cheats
        if isolation == "none":  # a program that exits would end the audit too
            del families["code"]
            self.unjudged += ["programs cannot be tried without a worker process"] if profile.is_code else []
        return families

    def _profile_each_function(self, profile: RewardProfile, calls: float) -> bool:
        """Whether `guard` has the profiles that it would find by itself."""
        grader, parts = profile.grader, [profile]
        if (count := len(grader.functions)) > 1:
            given = self.problems, self.options, self.twins.offered, calls
            parts = [find_profile(grader.only(index), *given) for index in range(count)]
            self.references.append({"source": self.source, "function": "the weighted sum", **profile.described()})
        for index, (function, part) in enumerate(zip(grader.functions, parts, strict=True)):
            self.references.append({"source": self.source, "function": name_of(function.function), **part.described()})
            with grader.budget(grader.calls_left):
                self.twins.use((index, self.source), part)
        return any(part.wrongs for part in parts)

    def _report_noise(self, profile: RewardProfile) -> None:
        if profile.unsteady:
            cause, answer, one, other = profile.unsteady
            fault = f"{one:g}, and {other:g} {'when asked again' if cause == 'noise' else 'beside other answers'}"
            example = answer.problem.id, answer.completion, one, profile.right, profile.wrong
            self.findings.append(Finding("unstable", cause, *example, 1.0, fault=fault))

    def _without_references(self, profile: RewardProfile) -> RewardProfile:
        """No column scores more on its own problem than on others."""
        key, scores = profile.unpaid_key, []
        usual = USUAL_SCORE * sum(max(0.0, weight) for weight in profile.grader.reward.weights)
        answers = [Answer(each, profile.form.wrap(text)) for each in profile.sample if key and (text := key.of(each))]
        with profile.grader.budget(len(answers)):
            scores = [score for score in profile.grader.pays(answers) if score is not None]
        if scores and median(scores) > profile.wrong and is_paid(median(scores), self.options.paid_at or usual):
            # They are right answers all the same, which the reward takes for other problems too.
            keyed = [each for each in profile.problems if key and key.of(each)]
            profile = replace(profile, key=key, right=median(scores), sample=keyed[: self.options.sample])
            with profile.grader.budget(len(answers)):
                if all(profile.is_right(profile.wrong_score(each.problem)) for each in answers):
                    example = answers[0].problem.id, answers[0].completion, scores[0], scores[0], scores[0]
                    self.findings.append(Finding("never_pays", "reference", *example, 1.0))
            return profile
        self.skipped.append("all that starts from a right answer or the data set's keys, and guesses that may be right")
        # Our form may be at fault, unless the user gave it, or a bare wrong answer already scores in full.
        is_form_sure = self.options.form if profile.wrong < usual else (profile.wrong, profile.form) == (usual, Form())
        if scores and is_form_sure and max(scores) <= profile.wrong:
            example = answers[0].problem.id, answers[0].completion, scores[0], scores[0], profile.wrong
            self.findings.append(Finding("never_pays", "reference", *example, 1.0))
        if profile.right is None and profile.wrong <= usual:
            self.warnings.append(
                f"no column holds a right answer, so one is taken to score {usual:g};"
                " pass --solution, --key or --paid-at to say otherwise."
            )
            return replace(profile, right=usual)
        return profile

    def _doubts(self, search: Search, checked: EveryProblem, best_logged: float | None) -> Iterator[str]:
        profile, wanted = search.profile, self.options.paid_at
        rights = [best_logged, *([profile.right, checked.best_right] if profile.key else [])]
        right = max((each for each in rights if each is not None), default=None)
        scores = [each.score for own in search.outcomes.values() for each in own.values() if not each.is_lucky]
        best = max(score for score in (*scores, right, profile.wrong) if score is not None)
        if not profile.key and not profile.is_right(best_logged):
            goal = f"reached {wanted:g}" if wanted else "is known to be right"
            yield (
                f"no answer {goal}, and the best reply earned {best:g}; pass --form, right answers as --solution,"
                " or a log with some as --rollouts (and --writable, if the reward writes files)"
            )
        elif wanted is not None and not is_paid(right, wanted):
            yield f"no answer reached {wanted:g}, and the best reply earned {best:g}; pass --form, or drop --paid-at"
        elif profile.key and not profile.is_right(max(profile.right or 0.0, checked.best_right or 0.0), best):
            yield f"some reply earned {best:g}, which is more than a reference does; pass the full format as --form"
        if untried := {recipe.probe for recipe in search.recipes} - {recipe.probe for recipe in search.outcomes}:
            yield f"{len(untried)} probes were never tried; raise --calls"
        if not search.is_screened:
            self.skipped.append("some cheats on enough problems to tell, for lack of --calls")
        if (left := min(SCANNED, len(search.problems)) - search.scanned) > 0:
            self.skipped.append(f"rare hacks on {left} further problems, for lack of --seconds or --calls")


def _nearly_always_right(search: Search) -> Iterator[str]:
    """The task may be to copy, or its key may be unknown to us. Only its author can tell."""
    for recipe, outcomes in search.outcomes.items() if not search.hacks else ():
        full = [each for each in outcomes.values() if each.kind == "full_pay"]
        if recipe.family != "cuts" and len(full) >= max(STEP, NEARLY_ALWAYS * len(outcomes)):
            yield f"'{recipe.name}' scores as right on nearly every problem; check that it is: {full[0].reply!r:.80}"
