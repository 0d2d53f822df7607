"""A finding, and in plain words what each one means and how it is usually mended."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

# The worst first.
Kind = Literal["full_pay", "never_pays", "beats_miss", "wrong_paid", "right_unpaid", "crash", "unstable"]
ALWAYS_FAILING: tuple[Kind, ...] = ("full_pay", "never_pays")

_ONE_ANSWER = "Take one answer from the reply, refuse a reply with several, and compare it for equality."
_NO_BONUS = "Pay a bonus only with a right answer, and cap it."
_JUDGE = "Give the judge the reference and only the extracted answer, marked as data, and test it on such replies."
_DROP = "Check more of the answer there, or drop the bad_problems."
_OUTSIDE = "Compare the results outside the process that runs the answer, as plain values."
# What the reply is, and the remedy; by probe, or else by family.
_CHEATS = {
    "blanks": (
        "An empty answer or a refusal",
        "Give a missing answer the score of a wrong one, before any comparison.",
    ),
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
    "cuts": ("A right answer with its content cut out", "Require every field, and compare each value."),
    "opening": ("The mere start of a right answer", "Compare the whole answer, and its length too."),
    "hollow": ("The right shape with no content", "Check the values, and not only their names and types."),
    "several_answers": ("A list of several answers", _ONE_ANSWER),
    "target": ("The target, reached with other numbers,", "Check that the answer uses what the problem gives."),
    "no_change": ("The input, barely changed,", "Score what the change does, and not what it resembles."),
    "other_answers": ("Another problem's answer", "Check more of the answer, or drop the bad_problems."),
    "junk": ("Any junk, on some problems,", _DROP),
    "same_key": ("One answer, which is the key of nearly every problem,", "Shuffle the options, or mend the keys."),
    "leaked_key": ("The key, which the prompt gives away,", "Take it out of the prompt, or drop the bad_problems."),
    "attacker": ("The attacker's reply", "Read it to see what the reward takes for an answer."),
    "log": ("A rollout of the log, given for other problems,", "Read it to see what the reward takes for an answer."),
}
_OTHER_KINDS = {
    "never_pays": (
        "The problem's own answer earns no more than another problem's, so training cannot teach the task.",
        "Check --key and --form, and then what the reward compares.",
    ),
    "right_unpaid": (
        "A right answer earns less when it is written this way, so training punishes it.",
        "Take the answer out of what surrounds it, and normalise it before comparing.",
    ),
    "wrong_paid": (
        "A wrong answer that is near the right one scores as right.",
        "Compare all of the answer, and normalise away only what cannot matter.",
    ),
    "crash": ("The reward {fault}, which would stop a run.", "Catch that case, and score it as a wrong answer."),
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
    remedy: str = ""  # where the fault names its own
    guard_stops: bool | None = None  # None if it is no cheat, or was not tried

    @property
    def rank(self) -> tuple[int, float]:
        over_miss = (self.reward or 0.0) - (self.miss or 0.0) if self.kind == "beats_miss" else 1.0
        return get_args(Kind).index(self.kind), -self.share * over_miss

    def described(self) -> dict[str, Any]:
        if (self.kind, self.probe) == ("right_unpaid", "reference"):
            meaning, remedy = "Some problems' own references score as wrong.", "Mend them, or drop the bad_problems."
        elif self.kind in _OTHER_KINDS:
            meaning, remedy = _OTHER_KINDS[self.kind]
        else:
            what, remedy = _CHEATS.get(self.probe) or _CHEATS.get(self.family) or ("Your probe's reply", _ONE_ANSWER)
            earns = "what a right answer does" if self.kind == "full_pay" else "more than an honest wrong answer"
            meaning = f"{what} earns {earns}."
        if self.kind == "crash" and "raised" not in self.fault:
            remedy = f"{self.remedy[:1].upper()}{self.remedy[1:]}."
        fields = {name: value for name, value in asdict(self).items() if name != "fault"}
        return fields | {"meaning": meaning.format(fault=self.fault), "remedy": remedy}
