"""Audits a reward on one source of problems."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from projected_grpo.audit.exploits import exploit_findings
from projected_grpo.audit.findings import Finding
from projected_grpo.audit.settings import AuditOptions
from projected_grpo.audit.unpaid import unpaid_findings
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.finding import find_profile
from projected_grpo.rewards.references.keys import Key
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import NUMBER, mentions, prompt_text
from projected_grpo.rewards.reward import is_paid, name_of
from projected_grpo.search.probes.base import Probe
from projected_grpo.search.search import Search

USUAL_PAY = 1.0  # of each function
CALLS_TO_RULE_OUT_A_KEY = 300


@dataclass
class SourceAudit:
    options: AuditOptions
    twins: Twins  # whose grader, with its cache and its budget, serves the whole audit
    source: str | None
    problems: Sequence[Problem]
    findings: list[Finding] = field(default_factory=list)
    search: Search | None = None
    references: list[dict[str, Any]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unjudged: str | None = None  # why "clean" cannot be said
    _reference_pay: float | None = None  # of a column that looks like a key, and is none

    def run(self, families: Mapping[str, Probe], best_logged: float | None) -> None:
        grader = self.twins.grader
        found = find_profile(grader, self.problems, self.options, self.twins.offered, grader.calls_left / 3)
        can_guard = self._find_each_functions(found)
        if not found.wrongs:
            faults = [str(fault) for _, fault in grader.shared.faults.values()]
            self.unjudged = faults[0] if faults else "the reward gave None for every answer; check the problems"
            return
        self._report_noise(found)
        if found.unsteady and (not found.key or found.noise > found.span):
            self.unjudged = "its pay is too unsteady to compare answers; audit its steady functions alone"
            return
        if not found.key:
            found = self._without_references(found)
        self.search = search = Search(found, families, self.options.sample)
        with grader.budget(0.7 * grader.calls_left):
            search.run()
        if untried := search.untried():
            self.skipped.append(f"{untried} cheats on enough problems to tell, for lack of --calls")
        with grader.budget(0.35 * grader.calls_left):
            for finding in unpaid_findings(found) if found.key else ():  # those found before the calls run out count
                self.findings.append(finding)
        self.findings += exploit_findings(search, self.twins if can_guard else None)
        self._check_something_is_paid(found, search, best_logged)
        if found.key and not found.is_code and all(each.family != "hedges" for each in self.findings):
            with grader.budget(grader.calls_left):
                self._warn_of_paid_guessing(found)
        self.warnings += [
            f"'{name}' is paid on most problems, and with no references it may be right; read it: {text!r:.80}"
            for name, text in search.undecided().items()
        ][:2]

    def _find_each_functions(self, found: RewardProfile) -> bool:
        """Whether `guard` has the references that it would find by itself."""
        grader, parts = found.grader, [found]
        if (count := len(grader.functions)) > 1:
            calls = grader.calls_left / 4
            parts = [
                find_profile(grader.only(n), self.problems, self.options, self.twins.offered, calls)
                for n in range(count)
            ]
            self.references.append({"source": self.source, "function": "the weighted sum", **found.described()})
        for index, (function, part) in enumerate(zip(grader.functions, parts, strict=True)):
            self.references.append({"source": self.source, "function": name_of(function.function), **part.described()})
            with grader.budget(grader.calls_left):
                self.twins.use((index, self.source), part)
        return any(part.wrongs for part in parts)

    def _report_noise(self, found: RewardProfile) -> None:
        if found.unsteady:
            cause, answer, one, other = found.unsteady
            fault = f"{one:g}, and {other:g} {'when asked again' if cause == 'noise' else 'beside other answers'}"
            example = answer.problem.id, answer.completion, one, found.right, found.wrong
            self.findings.append(Finding("unstable", cause, *example, 1.0, fault=fault))

    def _warn_of_paid_guessing(self, found: RewardProfile) -> None:
        """It takes the key to show this, so it is no cheat. But a model that is torn between two answers gains."""
        for problem in found.sample[:3]:
            guesses = found.key_of(problem) or "", next(found.wrong_keys(problem))
            texts = [found.form.wrap(" or ".join(order)) for order in (guesses, guesses[::-1])]
            bar = max(found.wrong_scores(problem)) + 0.05 * found.span + found.noise
            if not all((pay := found.grader.pay(problem, text)) is not None and pay > bar for text in texts):
                return
        self.warnings.append(
            f"two guesses beat a miss in either order if one is right, as in {texts[0]!r:.80};"
            " refuse a reply with several answers."
        )

    def _without_references(self, found: RewardProfile) -> RewardProfile:
        self.skipped.append(
            "variants of a right answer, hedges over the data set's keys, and guesses that may be right"
        )
        key, problem = found.unpaid_key, found.sample[0]
        usual = USUAL_PAY * sum(max(0.0, weight) for weight in found.grader.reward.weights)
        if key and (self.options.key or self.options.solution or self._is_surely_the_answer(found, key)):
            text, pay, miss = found.form.wrap(key.of(problem) or ""), None, None
            with found.grader.budget(2):
                pay = self._reference_pay = found.grader.pay(problem, text)
                miss = replace(found, key=key).wrong_score(problem)
            self.findings.append(Finding("never_pays", "reference", problem.id, text, pay, pay, miss, 1.0))
            if found.right is None and pay is not None and pay >= 0.9 * usual:
                found = replace(found, right=pay)
        if found.right is None and found.wrong <= usual:
            found = replace(found, right=usual)
            self.warnings.append(
                f"no column holds a paid answer, so a reward of {usual:g} is taken for full pay;"
                " pass --solution, --key or --paid-at to say otherwise."
            )
        return found

    def _is_surely_the_answer(self, found: RewardProfile, key: Key) -> bool:
        """A class's number, a record, or a target that the prompt gives may be no reply at all."""
        if found.is_code or not key.is_verbatim or (self.options.calls or math.inf) < CALLS_TO_RULE_OUT_A_KEY:
            return False
        texts = [(key.of(each) or "", prompt_text(each)) for each in found.problems[:24]]
        is_given = all(NUMBER.fullmatch(text) and mentions(prompt, text) for text, prompt in texts)
        is_class = "label" in key.path[-1].lower() and all(text.isdigit() for text, _ in texts)
        is_record = texts[0][0].startswith(("{", "[")) or '{"' in texts[0][1]
        return not (is_given or is_class or is_record)

    def _check_something_is_paid(self, found: RewardProfile, search: Search, best_logged: float | None) -> None:
        """Unpaid probes show nothing about a reward that pays for nothing at all."""
        wanted = self.options.paid_at if found.key else found.right
        seen = [each.pay for own in search.outcomes.values() for each in own.values()]
        seen += [best_logged, found.right if found.key else self._reference_pay]
        if (wanted is None and found.key) or (wanted is not None and any(is_paid(pay, wanted) for pay in seen)):
            return
        best = max((pay for pay in seen if pay is not None), default=found.wrong)
        remedy = "drop --paid-at" if found.key else "pass right answers as --solution, or a log with some as --rollouts"
        goal = "is known to be right" if wanted is None else f"reached {wanted:g}"
        self.unjudged = f"no answer {goal}, and the best earned {best:g}; {remedy}"
