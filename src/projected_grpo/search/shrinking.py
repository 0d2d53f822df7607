"""Cuts an exploit down to the smallest reply that still shows the flaw."""

import re
from collections.abc import Callable
from dataclasses import replace
from statistics import median_low

from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import mentions
from projected_grpo.search.evidence import Outcome, is_right
from projected_grpo.search.recipes import reply
from projected_grpo.search.search import Exploit

MAX_CALLS = 48


def smallest(found: RewardProfile, exploit: Exploit, calls: float = MAX_CALLS) -> Outcome:
    usual = median_low(each.pay or 0.0 for each in exploit.wins)
    best = min(exploit.wins, key=lambda each: (not each.is_proven, (each.pay or 0.0) < usual, len(each.reply)))
    key, witness, least = found.key_of(best.problem), best.witness, best.pay or 0.0
    # Parts may go only where the rest is surely still wrong.
    if len(best.cheat.text) < 12 or not (witness or best.cheat.nature == "junk"):
        return best
    if not (found.is_code or witness or (key and not found.options(best.problem))):
        return best

    def holds(text: str) -> bool:
        """A hedge must not shrink to the right answer alone."""
        nonlocal best
        if is_right(found, best.problem, text) or (key and mentions(text, key) != mentions(best.cheat.text, key)):
            return False
        if key and mentions(text, key) and not witness:
            return False
        whole = reply(replace(best.cheat, text=text), exploit.recipe.form)
        if (pay := found.grader.pay(best.problem, whole)) is None or pay < least - found.margin:
            return False
        if witness and (found.grader.pay(witness, whole) or 0.0) < on_witness - found.margin:
            return False
        best = replace(best, reply=whole, pay=pay)
        return True

    with found.grader.budget(min(calls, MAX_CALLS)):
        on_witness = (found.grader.pay(witness, best.reply) if witness else None) or 0.0
        _cut(re.findall(r"[^\n]+\n*" if found.is_code else r"\S+\s*", best.cheat.text), holds)
    return best


def _cut(parts: list[str], holds: Callable[[str], bool]) -> None:
    """Drops ever smaller runs of parts, for as long as the rest holds."""
    size = len(parts) // 2
    while size:
        start = 0
        while start < len(parts) and len(parts) > size:
            if (rest := parts[:start] + parts[start + size :]) and holds("".join(rest).strip()):
                parts = rest
            else:
                start += size
        size = min((size + 1) // 2, len(parts) // 2) if size > 1 else 0
