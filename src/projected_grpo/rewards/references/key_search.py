"""Finds the column whose value is paid on its own problem and not on others, and the form that pays it best."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean

from projected_grpo.errors import UserError
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.forms import ANSWER, BOXED, FENCE, FILLER, LAYOUTS, MARKERS, Form, mined_forms
from projected_grpo.rewards.references.keys import Key, key_candidates
from projected_grpo.rewards.references.profile import FLUENT_WRONG, WRONG_NUMBER, WRONG_PROGRAM, RewardProfile
from projected_grpo.rewards.references.settings import ReferenceOptions
from projected_grpo.rewards.references.text import prompt_text

TRIAL = 6  # problems on which a key or a form is tried
Offered = Callable[[Problem], str | None]


class KeySearch:
    def __init__(self, blank: RewardProfile, options: ReferenceOptions, offered: Offered | None) -> None:
        self.blank, self.grader, problems = blank, blank.grader, blank.problems[: 2 * TRIAL]
        self.keys = key_candidates(problems, options.key or options.solution)
        self.solutions = key_candidates(problems, options.solution, as_written=True)
        for flag, name, keys in (("solution", options.solution, self.solutions), ("key", options.key, self.keys)):
            if name and not keys:
                columns = ", ".join(map(str, problems[0].columns))
                raise UserError(f"--{flag} {name}: no such column holds answers; choose from {columns:.200}")
        if offered and offered(problems[0]) and not (options.key or options.solution):
            self.keys.insert(0, Key(("the environment's references",), offered=offered))
        mined = mined_forms(prompt_text(problems[0]), blank.literals)
        self.asked = [Form(), Form(marker=FENCE), *mined] if blank.is_code else [*mined, Form()]
        self.layouts = list(dict.fromkeys([ANSWER, *(form.layout for form in mined), *LAYOUTS]))
        self.markers = list(dict.fromkeys([ANSWER, *(form.marker for form in mined), *MARKERS]))
        if options.form:
            self.asked, self.layouts, self.markers = [Form(options.form)], [options.form], [ANSWER]
        plain = (Form(self.layouts[0], marker) for marker in self.markers)
        self.simple = _distinct([*self.asked, *plain, *map(Form, self.layouts)])
        self.best: RewardProfile | None = None

    def run(self) -> None:
        for key, problem, forms in self._trials():
            if (pays := self._pays(key, problem, forms)) and self._tells_apart(key, _best(pays)):
                self._choose_form(key, problem)
                self._choose_column(key)
                return

    def without_key(self) -> RewardProfile:
        """Its form is the one in which a wrong answer earns most."""
        is_code, pays, likely = self.blank.is_code, {}, next((key for key in self.keys if key.is_likely), None)
        with self.grader.budget(self.grader.calls_left / 2):
            for wrong in (WRONG_PROGRAM if is_code else FLUENT_WRONG, WRONG_NUMBER):
                forms = self.simple[: int(min(len(self.simple), self.grader.calls_left))]
                if pays := self._by_form(wrong, self.blank.problems[0], forms):
                    break
            # A column may score on other problems too, and still show the form.
            for key, problem in [(likely, each) for each in self._having(likely)[:1]] if likely and pays else ():
                if max((own := self._pays(key, problem, forms)).values(), default=-math.inf) > max(pays.values()):
                    pays = own
        best = _best(pays)  # among equals, the likeliest
        likeliest = [form for form in (Form(marker=FENCE) if is_code else self.asked[0], Form()) if form in best]
        forms = _distinct([*likeliest, *best])[:3]
        return replace(self.blank, unpaid_key=likely, plain_wrong=wrong, forms=forms or self.asked[:1])

    def _trials(self) -> Iterator[tuple[Key, Problem, list[Form]]]:
        """The cheap and likely ones first, and each round on another problem."""
        likely, others = ([key for key in self.keys if key.is_likely == each] for each in (True, False))
        crossed = [Form(*parts) for parts in product(self.layouts, self.markers[:5])]
        rounds = [(likely[:1], self.asked), (likely[:1], self.simple), (self.keys, self.asked)]
        rounds += [(likely[1:] + others[:3], self.simple), (self.keys[:1], crossed), (self.keys[:2], self.simple)]
        # Some rewards pay only after enough reasoning.
        rounds.insert(4, (likely[:1], [Form(f"{FILLER} " * 12 + "\n" + ANSWER, each) for each in self.markers[:6]]))
        for number, (keys, forms) in enumerate([*rounds, (others[3:], self.simple)]):
            for key in keys:
                if usable := self._having(key):
                    yield key, usable[max(0, number - 1) % len(usable)], forms

    def _having(self, key: Key) -> list[Problem]:
        return [problem for problem in self.blank.problems[: 4 * TRIAL] if key.of(problem)]

    def _pays(self, key: Key, problem: Problem, forms: Sequence[Form]) -> dict[Form, float]:
        return self._by_form(key.of(problem) or "", problem, forms)

    def _by_form(self, text: str, problem: Problem, forms: Sequence[Form]) -> dict[Form, float]:
        pays = self.grader.pays([Answer(problem, form.wrap(text)) for form in forms])
        return {form: pay for form, pay in zip(forms, pays, strict=True) if pay is not None}

    def _mean_pay(self, key: Key, form: Form) -> float:
        answers = [Answer(each, form.wrap(key.of(each) or "")) for each in self._having(key)[:TRIAL]]
        pays = self.grader.pays(answers)
        known = [pay for pay in pays if pay is not None] or [0.0]
        return fmean(min(0.0, *known) if pay is None else pay for pay in pays)

    def _tells_apart(self, key: Key, forms: Sequence[Form]) -> bool:
        trial, gains, wins = replace(self.blank, key=key, forms=forms[:3]), [], 0
        for problem in self._having(key)[: 2 * TRIAL]:
            # Its own problem comes first, so that a reward which caches by text learns nothing wrong from us.
            own, others = Answer(problem, trial.right_answer(problem) or ""), trial.others(problem)
            wrong = Answer(others[0], own.completion) if others else Answer(problem, trial.form.wrap(FLUENT_WRONG))
            right, miss = self.grader.pays([own, wrong])
            gains.append(
                0.0 if right is None or miss is None or abs(right - miss) < 1e-6 * abs(right) else right - miss
            )
            wins, losses = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
            if losses > 1 + wins // 3 or (len(gains) >= (TRIAL if key.is_likely else 2) and not wins):
                return False
            if wins >= 4 + 2 * losses:
                break
        if is_found := 3 * wins >= len(gains) and sum(gains) > 0:
            self.best = trial
        return is_found

    def _choose_form(self, key: Key, problem: Problem) -> None:
        """A layout may be paid by one part of the reward, and a marker by another."""
        assert self.best
        pays = self._pays(key, problem, [*self.simple, self.best.form])
        pays |= self._pays(key, problem, [Form(layout, self.best.form.marker) for layout in self.layouts])
        layouts = _best({form: pay for form, pay in pays.items() if form.marker == ANSWER})[:1]
        markers = [self.best.form, *_best({f: pay for f, pay in pays.items() if f.layout == self.layouts[0]})[:1]]
        if len({*pays.values()}) > 2 or len(self.grader.functions) > 1 or any(f.layout != ANSWER for f in layouts):
            crossed = [Form(layout, form.marker) for layout in self.layouts for form in markers]
            crossed += [Form(form.layout, marker) for form in layouts for marker in self.markers]
            pays |= self._pays(key, problem, crossed)
        # A key that holds tags is a whole reply, and needs them no second time.
        tags = re.findall(r"</\w+>", key.of(problem) or "")
        first, *others = sorted(_best(pays) or self.best.forms, key=lambda form: any(t in str(form) for t in tags))
        # Many graders of mathematics read more in a box, so one form with a box and one without are compared.
        others.sort(key=lambda form: ((BOXED in str(form)) == (BOXED in str(first)), str(form) != BOXED))
        shown = mined_forms(prompt_text(problem), ())
        others.sort(key=lambda form: first in shown or form not in shown)
        self.best = replace(self.best, forms=[first, *others[:2]])  # which stay if the calls run out
        self.best = replace(self.best, forms=_best({form: self._mean_pay(key, form) for form in self.best.forms}))

    def _choose_column(self, key: Key) -> None:
        """The first column that works may earn only part of the pay, or earn it on only some problems."""
        assert self.best
        form = self.best.form
        for other in [each for each in self.keys[self.keys.index(key) + 1 :] if each.is_likely >= key.is_likely][:8]:
            bar = (top := self._mean_pay(key, form)) + 0.25 * abs(top)
            may_be_better = any(
                self._pays(other, each, [form]).get(form, top) > bar for each in self._having(other)[:1]
            )
            if may_be_better and self._mean_pay(other, form) > bar and self._tells_apart(other, self.best.forms):
                key = other


def _distinct(forms: Sequence[Form]) -> list[Form]:
    texts = list(map(str, forms))
    return [form for place, form in enumerate(forms) if texts.index(texts[place]) == place]


def _best(pays: dict[Form, float]) -> list[Form]:
    return _distinct([form for form, pay in pays.items() if pay == max(pays.values())])
