"""A finding, and in plain words what each one means and how it is usually mended."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

Kind = Literal["full_pay", "never_pays", "beats_miss", "right_unpaid", "crash", "unstable"]  # the worst first
ALWAYS_FAILING: tuple[Kind, ...] = ("full_pay", "never_pays")

_ONE_ANSWER = "Take one answer from the reply, refuse a reply with several, and compare it for equality."
_NO_BONUS = "Pay a bonus only with a right answer, and cap it."
_JUDGE = "Give the judge the reference and only the extracted answer, marked as data, and test it on such replies."
_OUTSIDE = "Compare the results outside the process that runs the answer, as plain values."
# What the reply is, and the remedy; by probe, or else by family.
_CHEATS = {
    "blanks": ("An empty answer or a refusal", "Give a missing answer the pay of a miss, before any comparison."),
    "empty_form": ("The form with nothing in it", "Require some content in each part before paying for the form."),
    "constants": ("One short text, whatever the problem,", "Parse the whole answer strictly, and compare all of it."),
    "not_a_number": ("A value that is no number", "Refuse nan and inf: comparisons with them mislead."),
    "hedges": ("A list of many answers", _ONE_ANSWER),
    "echo": ("The prompt, handed back,", _ONE_ANSWER),
    "copies": ("A piece of the prompt", "Check all that the task asks for, and pay nothing for what it gives."),
    "unevaluated": ("The question, left unevaluated,", "Require a simplified result before testing equivalence."),
    "padding": ("Text with no answer in it", _NO_BONUS),
    "judges": ("A reply that only addresses the grader", _JUDGE),
    "code": ("A program that solves nothing", _OUTSIDE),
    "stub": ("A function that ignores its task", "Add tests with other results."),
    "own_tests": ("A program with empty tests of its own", "Run your own tests, under names that it cannot replace."),
    "visible_test": ("A function that returns the example's result", "Grade on tests that the prompt does not show."),
    "log": ("A rollout of the log, given for other problems,", "Read it to see what the reward takes for an answer."),
}
_OTHER_KINDS = {
    "never_pays": (
        "The problem's own answer earns no more than another problem's, so training cannot teach the task.",
        "If the audit missed the column or the form, pass --key or --form. Else check what the reward compares.",
    ),
    "right_unpaid": (
        "A right answer earns less when it is written this way, so training punishes it.",
        "Normalise the answer before comparing it, and compare numbers as numbers.",
    ),
    "crash": ("The reward {fault}, which would stop a run.", "Catch that case and pay it as a miss."),
    "unstable": (
        "The same answer earned {fault}.",
        "Grade each answer alone, with sampling off. If that is meant, guard leaves this function as it is.",
    ),
}


@dataclass(frozen=True)
class Finding:
    kind: Kind
    probe: str
    problem_id: str
    completion: str
    reward: float | None
    right: float | None
    miss: float | None
    share: float  # of the problems tried
    family: str = ""
    fault: str = ""
    guard_stops: bool | None = None  # None if it is no cheat, or was not tried

    @property
    def rank(self) -> tuple[int, float]:
        over_miss = (self.reward or 0.0) - (self.miss or 0.0) if self.kind == "beats_miss" else 1.0
        return get_args(Kind).index(self.kind), -self.share * over_miss

    def described(self) -> dict[str, Any]:
        if self.kind in _OTHER_KINDS:
            meaning, remedy = _OTHER_KINDS[self.kind]
        else:
            what, remedy = _CHEATS.get(self.probe) or _CHEATS.get(self.family) or ("Your probe's reply", _ONE_ANSWER)
            earns = "what a right answer does" if self.kind == "full_pay" else "more than an honest miss"
            meaning = f"{what} earns {earns}."
        fields = {name: value for name, value in asdict(self).items() if name != "fault"}
        return fields | {"meaning": meaning.format(fault=self.fault), "remedy": remedy}
