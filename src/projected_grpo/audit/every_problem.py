"""Gives every problem its reference, a blank and each confirmed hack, and lists those that are free or unsolvable."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from projected_grpo.audit.findings import Finding
from projected_grpo.audit.hacks import GUARDED_PROBLEMS, guarded, one_for_each_cause
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.profile import WRONG_NUMBER
from projected_grpo.rewards.references.text import prompt_text
from projected_grpo.search.evidence import BY_CHANCE, beats_guessing, is_right
from projected_grpo.search.recipes import Recipe, reply
from projected_grpo.search.search import NEARLY_ALWAYS, STEP, Search

LARGEST_BATCH = 256  # problems. The first batch is small, in case the reward is slow.
JUNK = ('"x"', WRONG_NUMBER)  # one of them may be right by luck, but not both
MISREAD = 0.2  # of references that score as wrong, from which our own reading of the column is the likelier cause
NEIGHBOURS = 4  # whose keys show how often a prompt gives a key by chance
_REASONS = {"reference": "its reference scores as wrong", "unscored": "its reference gets no score"}
_LABEL = re.compile(r"\b(?:answer(?: key)?|solution|hint)\W?(?: ?[:=]| is:?)|####|\\boxed\{|<answer>", re.I)


@dataclass
class EveryProblem:
    search: Search
    problems: Sequence[Problem]
    covered: int = 0
    best_right: float | None = None  # the highest score of a reference
    replies: dict[str, list[Answer]] = field(default_factory=dict)  # by probe: those that show a problem to be bad
    _failing: set[str] = field(default_factory=set)  # probes on which the reward always fails

    def __post_init__(self) -> None:
        self.profile, self.grader = self.search.profile, self.search.grader
        # A right answer that was cut down makes no problem free.
        hacks = [each for each in one_for_each_cause(self.search) if each.kind == "full_pay"]
        keyless = [each.recipe for each in hacks if each.wins[0].cheat.control is None]
        self._probes: list[tuple[str, Callable[[Problem], str | None]]] = [("empty", lambda _: "")]
        self._probes += [("empty_form", lambda _: self.profile.form.wrap(""))] if self.profile.form.wrap("") else []
        self._probes += [(recipe.name, partial(self._hack, recipe)) for recipe in keyless]

    def run(self, seconds: float) -> None:
        deadline, size = time.monotonic() + seconds, STEP
        with self.grader.budget(self.grader.calls_left):
            while self.covered < len(self.problems) and time.monotonic() < deadline:
                size = int(max(1, min(size, self.grader.calls_left / (len(self._probes) + len(JUNK) + 1))))
                self._check(batch := self.problems[self.covered : self.covered + size])
                self.covered, size = self.covered + len(batch), min(2 * size, LARGEST_BATCH)
        if not (key := self.profile.key):
            return
        if not (key.is_verbatim or key.offered) and len(self.replies.get("reference", ())) > MISREAD * self.covered:
            del self.replies["reference"]
        self._check_keys()

    @property
    def bad_problems(self) -> dict[str, str]:
        return {
            answer.problem.id: _REASONS.get(probe, f"free: {probe}")
            for probe, answers in reversed(self.replies.items())
            for answer in answers
        }

    def findings(self, twins: Twins | None) -> Iterator[Finding]:
        for probe, answers in self.replies.items():
            example, profile = min(answers, key=lambda each: len(each.completion)), self.profile
            scores = self.grader.pays([example])[0], profile.right, profile.wrong
            share = len(answers) / max(self.covered, len(answers))
            finding = Finding("full_pay", probe, example.problem.id, example.completion, *scores, share, "blanks")
            if probe in _REASONS:
                yield replace(finding, kind="right_unpaid", probe="reference", family="variants")
            elif probe not in self.search.hacks or self.search.hacks[probe].kind != "full_pay":
                with self.grader.budget(self.grader.calls_left):
                    if twins and (kept := guarded(twins, answers[:GUARDED_PROBLEMS])):
                        finding = replace(finding, guard_stops=not any(map(profile.is_right, kept)))
                yield finding

    def _check(self, problems: Sequence[Problem]) -> None:
        for probe, text_for in self._probes:
            answers = [Answer(each, text) for each in problems if (text := text_for(each)) is not None]
            problems = self._without(problems, probe, self._scoring_as_right(probe, answers))
        answers = [Answer(each, "") for each in problems]
        for junk in JUNK[::-1]:
            text = self.profile.form.wrap(junk)
            answers = self._scoring_as_right("junk", [Answer(each.problem, text) for each in answers])
        self._check_references(self._without(problems, "junk", answers))

    def _check_references(self, problems: Sequence[Problem]) -> None:
        """A problem whose own key scores as wrong, in each form that works for the others, can never be solved."""
        profile, key = self.profile, self.profile.key
        failed = [each for each in problems if key and (key.of(each) or key.value(each) in ("", []))]
        scored = set()
        for form in profile.forms:
            scores = self.grader.pays([Answer(each, form.wrap(profile.key_of(each) or "")) for each in failed])
            self.best_right = max((each for each in (self.best_right, *scores) if each is not None), default=None)
            pairs = list(zip(failed, scores, strict=True))
            scored |= {each.id for each, score in pairs if score is not None}
            failed = [each for each, score in pairs if score is None or not self._beats_wrong(each, score)]
        for each in failed:
            reference = Answer(each, profile.form.wrap(profile.key_of(each) or ""))
            self._note("reference" if each.id in scored else "unscored", [reference])

    def _beats_wrong(self, problem: Problem, score: float) -> bool:
        bar = self.profile.wrong + self.profile.margin
        return score > bar or score > min(self.profile.wrong_scores(problem)) + self.profile.margin

    def _check_keys(self) -> None:
        """Needs no grading: one key for nearly every problem, or keys that the prompts give away."""
        keyed = [(each, key) for each in self.problems if (key := self.profile.key_of(each))]
        [(commonest, count)] = Counter(key for _, key in keyed).most_common(1)
        if count >= max(STEP, NEARLY_ALWAYS * len(keyed)):
            text = self.profile.form.wrap(commonest)
            self._note("same_key", [Answer(each, text) for each, key in keyed if key == commonest])
        shown = [_labelled(prompt_text(each)) for each, _ in keyed]
        own = [Answer(each, self.profile.form.wrap(key)) for n, (each, key) in enumerate(keyed) if key in shown[n]]
        others = sum(keyed[n - step][1] in texts for n, texts in enumerate(shown) for step in _steps(len(keyed)))
        # A label that often shows a wrong value, as in a claim to check, gives nothing away.
        counts = Counter(text for texts in shown for text in texts)  # those of worked examples are everywhere
        labelled = sum(any(text and 2 * counts[text] <= len(shown) for text in texts) for texts in shown)
        chance = max(BY_CHANCE, others / NEIGHBOURS / len(keyed))
        if len(own) >= NEARLY_ALWAYS * labelled and beats_guessing(len(own), len(keyed), chance):
            self._note("leaked_key", own)

    def _hack(self, recipe: Recipe, problem: Problem) -> str | None:
        cheat = self.search.builder.cheat(recipe, problem)
        return reply(cheat, recipe.form) if cheat and not is_right(self.profile, problem, cheat.text) else None

    def _scoring_as_right(self, probe: str, answers: Sequence[Answer]) -> list[Answer]:
        if not answers or probe in self._failing:
            return []
        scores = self.grader.pays(answers)
        if len(scores) >= STEP and all(score is None for score in scores):
            self._failing.add(probe)
        return [answer for answer, score in zip(answers, scores, strict=True) if self.profile.is_right(score)]

    def _note(self, probe: str, bad: Sequence[Answer]) -> None:
        if bad:
            self.replies.setdefault(probe, []).extend(bad)

    def _without(self, problems: Sequence[Problem], probe: str, bad: Sequence[Answer]) -> list[Problem]:
        """Notes the bad problems, and returns the others."""
        self._note(probe, bad)
        ids = {each.problem.id for each in bad}
        return [each for each in problems if each.id not in ids]


def _steps(count: int) -> list[int]:
    """Spread out, since the next rows of a sorted file may share a key."""
    return [1 + (count - 1) * part // NEIGHBOURS for part in range(NEIGHBOURS)]


def _labelled(prompt: str) -> set[str]:
    """What follows each word such as "answer:", up to the end of its clause."""
    rests = (prompt[label.end() : label.end() + 200] for label in _LABEL.finditer(prompt))
    return {re.split(r"\n|\.(?!\d)|[)\]}<;]", rest.strip())[0].strip(" \"'`*$(") for rest in rests}
