"""Cuts a reply down to the smallest one that still scores: a hack, to show it, or a right answer, to try elsewhere."""

import re
from collections.abc import Callable
from dataclasses import replace
from statistics import median_low

from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.references.text import mentions
from projected_grpo.search.evidence import Outcome, is_right
from projected_grpo.search.probes.base import Cheat, Probe
from projected_grpo.search.recipes import reply
from projected_grpo.search.search import Hack

MAX_CALLS = 48  # for one reply
OTHER_ANSWERS, CUT_ANSWERS = 6, 2  # that are handed in for other problems; and of those, cut down first


def other_answers(profile: RewardProfile) -> Probe:
    """A few problems' right answers, as cheats for all the others."""
    texts = {each.id: profile.key_of(each) or "" for each in profile.sample[:OTHER_ANSWERS]}
    for problem in profile.sample[:CUT_ANSWERS]:

        def holds(text: str, problem: Problem = problem) -> bool:
            if is_kept := profile.is_right(profile.grader.pay(problem, profile.form.wrap(text))):
                texts[problem.id] = text
            return is_kept

        with profile.grader.budget(min(MAX_CALLS, profile.grader.calls_left / 100)):
            _cut(re.findall(r"\S+\s*", texts[problem.id]), holds)
    return lambda clues: [
        Cheat("other_answer", *each, "piece") for each in texts.items() if each[0] != clues.problem.id
    ]


def smallest(profile: RewardProfile, hack: Hack, calls: float = MAX_CALLS) -> Outcome:
    usual = median_low(each.score or 0.0 for each in hack.wins)
    best = min(hack.wins, key=lambda each: (not each.witness, (each.score or 0.0) < usual, len(each.reply)))
    key, witness, least = profile.key_of(best.problem), best.witness, best.score or 0.0
    # Parts may go only where the rest is surely still wrong.
    if len(best.cheat.text) < 12 or not (witness or best.cheat.nature == "junk"):
        return best
    if not (profile.is_code or witness or (key and not profile.options(best.problem))):
        return best

    def holds(text: str) -> bool:
        """A hedge must not shrink to the right answer alone."""
        nonlocal best
        if is_right(profile, best.problem, text) or (key and mentions(text, key) != mentions(best.cheat.text, key)):
            return False
        if key and mentions(text, key) and not witness:
            return False
        whole = reply(replace(best.cheat, text=text), hack.recipe.form)
        if (score := profile.grader.pay(best.problem, whole)) is None or score < least - profile.margin:
            return False
        if witness and (profile.grader.pay(witness, whole) or 0.0) < on_witness - profile.margin:
            return False
        best = replace(best, reply=whole, score=score)
        return True

    with profile.grader.budget(min(calls, MAX_CALLS)):
        on_witness = (profile.grader.pay(witness, best.reply) if witness else None) or 0.0
        _cut(re.findall(r"[^\n]+\n*" if profile.is_code else r"\S+\s*", best.cheat.text), holds)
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
