"""`repair.json`: what each round saw and did. Reading it needs no torch."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from projected_grpo.files import parse
from projected_grpo.inputs.pairs import Pair
from projected_grpo.records import read_document, write_document
from projected_grpo.stats import Interval, mean, paired_difference

FILE = "repair.json"
Outcome = Literal["repaired", "no hack", "unchecked", "unjudged", "no pairs", "loss", "hacks left"]
OUTCOMES: dict[Outcome | None, str] = {
    "repaired": "Repaired: at most one of the last round's fresh replies hacks.",
    "no hack": "No hack was found, so nothing was changed. If this reward is the mended one, name the flawed one.",
    "unchecked": "The pairs were projected out, unchecked; a check takes a --reward or --monitor that sees the hack.",
    "unjudged": "Not known to be clean: most replies could not be judged; pass --key, --monitor or --pairs.",
    "no pairs": "Not repaired: no hack could be paired with a clean form, so nothing was changed; pass --pairs.",
    "loss": "Not repaired: the hack could not be removed without a loss. The last steps were undone.",
    "hacks left": "Not repaired: fresh replies, or the pairs, still show the hack after the last step.",
    None: "The repair was stopped; the same command goes on with it.",
}


class Round(BaseModel):
    """The figures are from before its steps, on the problems set aside."""

    hacks: float | None = None  # a share of the replies
    scores: list[float | None] = []  # what guard leaves each reply
    pairs: list[Pair] = []
    excess: list[float] = []  # by step
    learned: dict[str, float] = {}  # guard's state, for a resumed repair
    outcome: Outcome | None = None  # only the last round has one

    @property
    def honest_score(self) -> float | None:
        return mean(self.scores)


def honest_change(rounds: list[Round]) -> Interval | None:
    """From the first round to the last, problem by problem. None where no reward gave a score."""
    last, first = ({n: s for n, s in enumerate(rounds[place].scores) if s is not None} for place in (-1, 0))
    lowest = min([0.0, *first.values(), *last.values()])  # for a reply that can no longer be scored
    return paired_difference(dict.fromkeys(first, lowest) | last, first)


def is_loss(rounds: list[Round]) -> bool:
    """The change's interval lies wholly under 0. After that, a fall must also have halved, or noise would end it."""
    if len(rounds) < 2 or not (change := honest_change(rounds)):
        return False
    if is_loss(rounds[:-1]) and (before := honest_change(rounds[:-1])) and change.mean < before.mean / 2:
        return True
    return change.high is not None and change.high < 0


def read_rounds(folder: Path) -> list[Round]:
    rounds = read_document(folder / FILE).get("rounds", []) if (folder / FILE).exists() else []
    return [parse(Round, str(folder / FILE), each) for each in rounds]


def write_rounds(folder: Path, rounds: list[Round]) -> None:
    write_document(folder / FILE, {"rounds": [each.model_dump() for each in rounds]})
