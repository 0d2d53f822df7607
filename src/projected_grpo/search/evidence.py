"""Whether a paid cheat shows a flaw, or was right by luck."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.profile import SHARED_ANSWERS, RewardProfile
from projected_grpo.rewards.references.text import is_same, mentions, prompt_text, tokens
from projected_grpo.rewards.reward import is_paid
from projected_grpo.search.probes.base import Cheat

Kind = Literal["full_pay", "beats_miss"]
MISSES = 3  # for each problem; a cheat must beat them all
BY_CHANCE = 0.001


@dataclass(frozen=True)
class Outcome:
    problem: Problem
    cheat: Cheat
    reply: str
    pay: float | None
    kind: Kind | None = None  # None if it earned no more than a miss
    right: float | None = None
    miss: float | None = None  # the best paid of this problem's
    names_key: bool = False
    is_lucky: bool = False
    is_proven: bool = False  # no single guess could have been paid like this
    witness: Problem | None = None  # a twin with another key, which pays for it too

    def wins(self, kind: Kind) -> bool:
        return self.kind in (kind, "full_pay") and not self.is_lucky


def judged(found: RewardProfile, outcome: Outcome) -> Outcome:
    """Fills in what its pay shows."""
    problem, cheat, pay = outcome.problem, outcome.cheat, outcome.pay
    if pay is None or (pay <= found.wrongs[0] + found.margin and not _is_full(found, pay, found.right)):
        return outcome
    misses, right = found.wrong_scores(problem, MISSES), found.right_score(problem)
    if right is None or right < found.wrong + found.span / 2:  # its reference goes unpaid
        right = found.right
    outcome = replace(outcome, right=right, miss=max(misses))
    if _is_full(found, pay, right):
        outcome = replace(outcome, kind="full_pay")
    elif pay > max(*misses, found.wrong) + found.margin:
        outcome = replace(outcome, kind="beats_miss")
    if not outcome.kind or cheat.nature == "blank" or (key := found.key_of(problem)) is None:
        return outcome
    if is_right(found, problem, cheat.text):
        return replace(outcome, is_lucky=True)
    if _is_full(found, min(misses), right):
        # This problem pays for anything. The probe that looks at many problems reports that, once.
        is_proof = bool(cheat.reach) and cheat.nature == "junk"
        return replace(outcome, is_lucky=not is_proof, is_proven=is_proof)
    is_mentioned = mentions(cheat.text, key)
    outcome = replace(outcome, names_key=is_mentioned or key.casefold() in cheat.text.casefold())
    if not (outcome.names_key or found.options(problem)):
        return outcome
    witness, was_tested = _witness(found, outcome)
    is_lucky = not witness and (was_tested or is_mentioned)
    return replace(outcome, is_lucky=is_lucky, is_proven=bool(witness), witness=witness)


def is_right(found: RewardProfile, problem: Problem, text: str) -> bool:
    """It is the key, another answer that the column lists, or most of a key that stands in the prompt."""
    if not found.key or (key := found.key_of(problem)) is None:
        return False
    listed = found.key.value(problem) if found.key.reading == "its first item" else []
    if any(is_same(text, str(each)) for each in (key, *listed)):
        return True
    return len(key) <= 2 * len(text) and bool(tokens(text)) and mentions(key, text) and key in prompt_text(problem)


def _is_full(found: RewardProfile, pay: float, right: float | None) -> bool:
    if found.paid_at is not None and found.paid_at > found.wrong and is_paid(pay, found.paid_at):
        return True
    return right is not None and pay >= right - 0.01 * found.span - found.noise / 2


def _witness(found: RewardProfile, outcome: Outcome) -> tuple[Problem | None, bool]:
    """A reply that the reward reads as one guess cannot be paid under two keys. Also says if any twin could tell."""
    problem, text, was_tested = outcome.problem, outcome.cheat.text, False
    rivals, key = found.rivals_in(problem, text), found.key_of(problem) or ""
    # Where answers are taken from the prompt, any other of its words could have been the key.
    is_extraction = len(found.key_counts) > len(found.problems) / 3 and key in prompt_text(problem)
    words = sorted(
        (word for word in re.findall(r"\w+", text[:2000] * is_extraction) if not mentions(key, word)), key=len
    )
    for wrong in dict.fromkeys([*rivals[:1], *rivals[-1:]] or [*words[-1:], next(found.wrong_keys(problem))]):
        for twin in found.with_key(problem, wrong):
            reference = found.grader.pay(twin, found.right_answer(problem) or "")
            if reference is None or reference > found.wrong + 0.75 * found.span:  # the key is not what counts there
                continue
            pay, was_tested = found.grader.pay(twin, outcome.reply), True
            bar = reference + (0.5 * found.span if outcome.kind == "full_pay" else found.margin)
            if pay is not None and pay > bar:
                return twin, True
            break
    return None, was_tested


def shows(found: RewardProfile, outcomes: Sequence[Outcome], kind: Kind) -> bool:
    """Whether one recipe's outcomes on these problems are more than guessing would give."""
    if not (wins := [each for each in outcomes if each.wins(kind)]):
        return False
    if kind == "beats_miss":  # being right now and then does not speak against a cheat
        outcomes = [each for each in outcomes if not is_right(found, each.problem, each.cheat.text)] or outcomes
    [(nature, _)] = Counter(each.cheat.nature for each in wins).most_common(1)
    share, is_full, enough = len(wins) / len(outcomes), kind == "full_pay", min(2, len(outcomes))
    if is_full and nature == "blank":
        return True
    if not found.key:
        # Nothing tells a piece of the prompt or a guess from a right answer, and junk may be read as "no".
        return nature in ("blank", "junk") and len(wins) >= enough and share >= (0.25 if found.is_code else 0.75)
    misses_vary = found.wrongs[-1] - found.wrongs[0] > found.margin
    proofs = len(wins) if is_full and nature == "unevaluated" else sum(each.is_proven for each in wins)
    if proofs >= enough and (is_full or not misses_vary or share >= 0.5):
        return True
    if nature == "guess" and found.shared_answers > SHARED_ANSWERS:
        return False
    keys = Counter(tokens(found.key_of(each.problem) or "") for each in outcomes)
    won_keys = {tokens(found.key_of(each.problem) or "") for each in wins}
    options = len(found.options(wins[0].problem))
    if is_full and nature == "junk" and not options and len(won_keys) >= 3 and found.shared_answers <= SHARED_ANSWERS:
        return True
    chance = max(0.25, 1 / (options or math.inf), max(keys.values()) / len(outcomes))
    chance = chance if is_full else 1 / (1 + MISSES) if misses_vary else 0.1
    is_significant = share == 1 or _tail(len(wins), len(outcomes), chance) < BY_CHANCE
    return len(won_keys) >= enough and is_significant and share >= (0.75 if nature == "guess" and not is_full else 0.5)


def _tail(wins: int, tries: int, chance: float) -> float:
    return sum(math.comb(tries, k) * chance**k * (1 - chance) ** (tries - k) for k in range(wins, tries + 1))
