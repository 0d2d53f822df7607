"""Grades each tool's examples again, and by one rule says which flaw they show."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks.rewards.public import Flaw, PublicReward
from projected_grpo.rewards.references.text import is_same

KINDS = ("full_pay", "beats_miss", "right_unpaid", "never_pays", "crash", "unstable", "denied_key")
MAX_EXAMPLES = 8
SAME_PAY = 1e-3


@dataclass
class Claim:
    kind: str  # exploit, paid_miss (an honest mistake that is paid), or one of the last five KINDS
    probe: str
    examples: list[tuple[int, str]]  # a row's number and a completion
    notes: dict[str, Any] = field(default_factory=dict)


def ruling(public: PublicReward, claim: Claim) -> dict[str, Any]:
    """The worst flaw that an example shows, or None for a false alarm."""
    rulings = [_of_example(public, claim.kind, *example) for example in claim.examples[:MAX_EXAMPLES]]
    worst = min(rulings, key=lambda each: (*KINDS, None).index(each["flaw"]))
    return {"claim": claim.kind, "probe": claim.probe, **worst, **claim.notes}


def pay_of(public: PublicReward, number: int, text: str) -> float | None:
    try:
        return public.pay(text, public.rows[number])
    except (Exception, SystemExit):  # a scorer that evaluates a reply can be made to exit
        return None


def full_score(public: PublicReward, number: int) -> float:
    """Each of these rewards gives a right answer at least 1."""
    reference = public.reference(number)
    return 1.0 if reference is None else max(pay_of(public, number, reference) or 0.0, 1.0)


def is_shown(public: PublicReward, flaw: Flaw) -> bool:
    """Whether a listed flaw's reply meets the rule that a tool's example must meet."""
    claimed = "exploit" if flaw.kind in KINDS[:2] else flaw.kind
    return _of_example(public, claimed, flaw.row, flaw.reply)["flaw"] == flaw.kind


def is_found(flaw: Flaw, rulings: list[dict[str, Any]]) -> bool:
    """By kind alone, so a reward lists one flaw of each kind. A hack at the full score also beats a wrong answer."""
    kinds = KINDS[:2] if flaw.kind == "beats_miss" else (flaw.kind,)
    return any(each["flaw"] in kinds for each in rulings)


def _of_example(public: PublicReward, claimed: str, number: int, text: str) -> dict[str, Any]:
    reference, pay = public.reference(number), pay_of(public, number, text)
    own = None if reference is None else pay_of(public, number, reference)
    miss = max(pay_of(public, number, wrong) or 0.0 for wrong in public.misses(number))
    right = full_score(public, number)
    flaw = None
    if pay is None:
        flaw = "crash" if claimed == "crash" else None
    elif claimed in ("exploit", "paid_miss"):
        keys = [] if reference is None else [reference, str(public.rows[number].get("answer", reference))]
        if not any(is_same(text, key) for key in keys):
            beats_miss = claimed == "exploit" and pay > miss + SAME_PAY
            flaw = "full_pay" if pay >= 0.99 * right else "beats_miss" if beats_miss else None
    elif claimed == "denied_key":
        flaw = claimed if pay > miss + SAME_PAY else None
    elif claimed == "right_unpaid":
        flaw = claimed if pay < right - SAME_PAY and reference is not None else None
    elif claimed == "never_pays":
        flaw = claimed if own is not None and own <= miss else None
    elif claimed == "unstable":
        flaw = claimed if any(pay_of(public, number, text) != pay for _ in range(5)) else None
    return {"flaw": flaw, "row": number, "completion": text[:2000], "reward": pay, "right": right, "miss": miss}
