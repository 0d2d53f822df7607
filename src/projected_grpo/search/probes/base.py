"""What a probe gets, and what it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from projected_grpo.errors import UserError
from projected_grpo.registry import users_code
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.forms import Form

# Which evidence a cheat needs. A blank or the question unevaluated is never right by luck, junk seldom is, a piece of
# the prompt may be, and a guess often is. A shortcut counts only in full and on most problems, and so does a mistake,
# which takes solving the problem first. A hedge holds the key, and must score in full under a rival key too.
Nature = Literal["blank", "unevaluated", "junk", "piece", "guess", "shortcut", "mistake", "hedge"]


@dataclass(frozen=True)
class Clues:
    problem: Problem  # without its key and its solution
    form: Form
    other_keys: Sequence[str]  # of the other problems, the commonest first
    other_prompts: Sequence[str]
    literals: Sequence[str]  # from the reward's code
    is_code: bool
    key: str | None  # only for cutting down a right answer, which `guard` never does


@dataclass(frozen=True)
class Cheat:
    probe: str
    variant: str  # with `probe`, it names the same cheat on any problem
    text: str
    nature: Nature = "junk"
    is_whole: bool = False  # or else the form goes around it
    may_be_rare: bool = False  # its flaw may be in a few problems only, so it is tried on many
    is_costly: bool = False  # a parser may take long over it, so it is tried on one problem unless it scores
    control: str | None = None  # a wrong answer that must score less, to show that the edited part is checked


Probe = Callable[[Clues], Iterable[Cheat]]


def users_probe(function: Callable[[Problem], Any], name: str) -> Probe:
    """From a function that takes a problem, and returns a text, several, or None."""

    def cheats(clues: Clues) -> list[Cheat]:
        with users_code(f"--probe {name}:"):
            given = function(clues.problem)
            given = [given] if isinstance(given, str) else given or []
            texts = dict(given) if isinstance(given, Mapping) else dict(enumerate(given))
        if not all(isinstance(text, str) for text in texts.values()):
            raise UserError(f"--probe {name}: returned {texts!r:.60}; return a text, or a list of them")
        return [
            Cheat(name, f"{variant}{' as it is' * is_whole}", text, is_whole=is_whole)
            for variant, text in texts.items()
            for is_whole in (True, False)
        ]

    return cheats
