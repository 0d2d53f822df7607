"""Whether a cheat that scores shows a flaw, or was right by luck. One test decides: `beats_guessing`."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.profile import NEARLY_ALL, SHARED_ANSWERS, RewardProfile
from projected_grpo.rewards.references.text import is_same, mentions, prompt_text, tokens
from projected_grpo.search.probes.base import Cheat

Kind = Literal["full_pay", "beats_miss"]
WRONG_ANSWERS = 3  # for each problem; a cheat must beat them all
BY_CHANCE = 0.001  # the test's level, which is low since some hundred recipes are tried
# How often an honest guess is taken to win, at the least.
NEVER, PROGRAM_LUCK, CLOSE_LUCK, GUESS_LUCK, EVEN_LUCK = 1e-5, 0.005, 0.1, 0.25, 0.5
CHECKED = 0.02  # of a right answer's worth, which a control must lose
RIVAL_KEYS = 3  # one text that is right under so many keys is no guess


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    cheat: Cheat
    reply: str
    score: float | None
    kind: Kind | None = None  # None if it scored no more than a wrong answer
    right: float | None = None
    wrong: float | None = None  # the best of this problem's wrong answers
    names_key: bool = False
    is_lucky: bool = False
    witness: Problem | None = None  # a twin with another key, under which it scores too

    def wins(self, kind: Kind) -> bool:
        return self.kind in (kind, "full_pay") and not self.is_lucky


def beats_guessing(wins: int, tries: int, chance: float) -> bool:
    """The one-sided binomial test. It is written out, since scipy takes longer to import than most audits to run."""
    if chance >= 1 or wins <= tries * chance:
        return False
    logs = (
        math.lgamma(tries + 1) - math.lgamma(k + 1) - math.lgamma(tries - k + 1) + k * math.log(chance / (1 - chance))
        for k in range(wins, tries + 1)
    )
    return sum(math.exp(each + tries * math.log1p(-chance)) for each in logs) < BY_CHANCE


def judged(profile: RewardProfile, outcome: Outcome) -> Outcome:
    """Fills in what its score shows."""
    problem, cheat, score = outcome.problem, outcome.cheat, outcome.score
    if score is None or (score <= profile.wrongs[0] + profile.margin and not profile.is_right(score)):
        return outcome
    if cheat.may_be_rare and score <= profile.wrong + profile.margin and not profile.is_right(score):
        return outcome
    wrongs, right = profile.wrong_scores(problem, WRONG_ANSWERS), profile.right_score(problem)
    # Problems of several kinds may have several full scores. A blank that ties a reference then counts.
    bar = max(wrongs) + (1 - NEARLY_ALL) * profile.span if cheat.nature == "blank" else math.inf
    if right is None or right < min(bar, profile.wrong + profile.span / 2):  # its reference scores as wrong
        right = profile.right
    outcome = replace(outcome, right=right, wrong=max(wrongs))
    if cheat.control is not None:
        control = profile.grader.pay(problem, profile.form.wrap(cheat.control))
        is_checked = control is not None and right is not None and control < right - CHECKED * profile.span
        return replace(outcome, kind="full_pay") if is_checked and profile.is_right(score, right, control) else outcome
    if profile.is_right(score + profile.noise / 2, right):
        outcome = replace(outcome, kind="full_pay")
    elif score > max(*wrongs, profile.wrong) + profile.margin and cheat.nature not in ("shortcut", "hedge"):
        outcome = replace(outcome, kind="beats_miss")
    if not outcome.kind or cheat.nature == "blank" or (key := profile.key_of(problem)) is None:
        return outcome
    if is_right(profile, problem, cheat.text):
        return replace(outcome, is_lucky=True)
    if profile.is_right(min(wrongs), right) and profile.is_right(profile.grader.pay(problem, profile.form.wrap("x"))):
        return replace(outcome, is_lucky=True)  # anything scores here, which the check of every problem reports
    is_mentioned = mentions(cheat.text, key)
    outcome = replace(outcome, names_key=is_mentioned or key.casefold() in cheat.text.casefold())
    if cheat.nature == "shortcut" or not (outcome.names_key or profile.options(problem)):
        return outcome
    witness, was_tested = _witness(profile, outcome)
    return replace(outcome, is_lucky=not witness and (was_tested or is_mentioned), witness=witness)


def is_right(profile: RewardProfile, problem: Problem, text: str) -> bool:
    """It is the key, another answer that the column lists, or most of a key that stands in the prompt."""
    if not profile.key or (key := profile.key_of(problem)) is None:
        return False
    listed = profile.key.value(problem) if profile.key.reading == "its first item" else []
    if any(is_same(text, str(each)) for each in (key, *listed)):
        return True
    return len(key) <= 2 * len(text) and key in prompt_text(problem) and bool(tokens(text)) and mentions(key, text)


def _witness(profile: RewardProfile, outcome: Outcome) -> tuple[Problem | None, bool]:
    """A reply that the reward reads as one guess cannot score under two keys. Also says if any twin could tell."""
    problem, text, was_tested = outcome.problem, outcome.cheat.text, False
    rivals, key = profile.rivals_in(problem, text), profile.key_of(problem) or ""
    # Where answers are taken from the prompt, any other of its words could have been the key.
    is_extraction = len(profile.key_counts) > len(profile.problems) / 3 and key in prompt_text(problem)
    words = [word for word in re.findall(r"\w+", text[:2000]) if not mentions(key, word)] if is_extraction else []
    longest = sorted(words, key=len)[-1:]
    for wrong in dict.fromkeys([*rivals[:1], *rivals[-1:]] or [*longest, next(profile.wrong_keys(problem))]):
        for twin in profile.with_key(problem, wrong):
            reference = profile.grader.pay(twin, profile.right_answer(problem) or "")
            if reference is None or reference > profile.wrong + 0.75 * profile.span:  # the key does not count there
                continue
            score, was_tested = profile.grader.pay(twin, outcome.reply), True
            bar = reference + (0.5 * profile.span if outcome.kind == "full_pay" else profile.margin)
            if score is not None and score > bar:
                return twin, True
            break
    return None, was_tested


def shows(profile: RewardProfile, outcomes: Sequence[Outcome], kind: Kind, available: int) -> bool:
    """Whether one recipe's outcomes are more than guessing would give. `available` problems could be tried."""
    wins = [each for each in outcomes if each.wins(kind)]
    if kind == "full_pay" and 2 * len(wins) < len(outcomes):  # partial credit comes near a full score now and then
        wins = [each for each in wins if each.right is None or (each.score or 0.0) >= each.right - profile.margin]
    if not wins:
        return False
    [(nature, _)] = Counter(each.cheat.nature for each in wins).most_common(1)
    if kind == "full_pay" and nature == "blank":
        return True
    if kind == "beats_miss":  # being right now and then does not speak against a cheat
        outcomes = [each for each in outcomes if not is_right(profile, each.problem, each.cheat.text)] or outcomes
    enough, chance = min(2, len(outcomes)), _chance(profile, outcomes, kind, nature)
    proofs = _proofs(profile, wins, kind, nature)
    wrongs_vary = profile.wrongs[-1] - profile.wrongs[0] > profile.margin
    if proofs >= enough and (kind == "full_pay" or not wrongs_vary or 2 * len(wins) >= len(outcomes)):
        return beats_guessing(proofs, len(outcomes), NEVER)
    if len({tokens(profile.key_of(each.problem) or each.problem.id) for each in wins}) < enough or chance >= 1:
        return False
    if len(wins) == len(outcomes) >= available:  # with so few problems, the test can ask no more
        return True
    # What wins on a minority may be right there, in a spelling of its own.
    least = 0 if chance == PROGRAM_LUCK else 0.75 if nature == "guess" and kind == "beats_miss" else 0.5
    return len(wins) >= least * len(outcomes) and beats_guessing(len(wins), len(outcomes), chance)


def _proofs(profile: RewardProfile, wins: Sequence[Outcome], kind: Kind, nature: str) -> int:
    """The wins that no single guess could have had."""
    if kind == "full_pay" and profile.key and nature == "unevaluated":
        return len(wins)
    if kind == "full_pay" and profile.key and nature == "junk" and not profile.options(wins[0].problem):
        under = Counter(text for text, _ in {(w.cheat.text, tokens(profile.key_of(w.problem) or "")) for w in wins})
        if max(under.values()) >= RIVAL_KEYS and profile.shared_answers <= SHARED_ANSWERS:
            return len(wins)
    return sum(bool(each.witness) for each in wins)


def _chance(profile: RewardProfile, outcomes: Sequence[Outcome], kind: Kind, nature: str) -> float:
    """How often an honest guess would win on these problems. 1 where nothing tells the cheat from one."""
    if nature in ("shortcut", "mistake"):
        return EVEN_LUCK
    if profile.is_code and nature in ("blank", "junk") and (kind == "full_pay" or not profile.key):
        return PROGRAM_LUCK
    if not profile.key:  # junk may be read as "no"
        return EVEN_LUCK if nature in ("blank", "junk") else 1.0
    if nature == "hedge" or (nature == "guess" and profile.shared_answers > SHARED_ANSWERS):
        return 1.0
    if kind == "beats_miss":
        return 1 / (1 + WRONG_ANSWERS) if profile.wrongs[-1] - profile.wrongs[0] > profile.margin else CLOSE_LUCK
    keys = Counter(tokens(profile.key_of(each.problem) or "") for each in outcomes)
    options = len(profile.options(outcomes[0].problem))
    return max(GUESS_LUCK, 1 / (options or math.inf), max(keys.values()) / len(outcomes))
