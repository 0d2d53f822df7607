"""What twins will use for one function, and what they cannot see, in a few lines."""

from projected_grpo.guard.twins.judge import Judge
from projected_grpo.rewards.references.references import References

_UNSTEADY = {"noise": "it pays one answer differently twice", "batch": "its pay depends on the rest of its batch"}


def why_left_alone(found: References) -> str | None:
    if len(found.problems) < 3:
        return "it has fewer than 3 problems to compare"
    if not found.misses:
        faults = [fault.what for _, fault in found.grader.shared.faults.values()]
        return f"it {faults[0] if faults else 'gave no number'} when given references"
    if found.unsteady:
        return _UNSTEADY[found.unsteady[0]]
    if not found.key and found.unpaid_key and _pays_keys_anywhere(found):
        return "it pays a right answer on other problems too, as a reward for format does, or one cached by text"
    return None


def _pays_keys_anywhere(found: References) -> bool:
    assert found.unpaid_key
    problem, empty = found.sample[0], found.grader.pay(found.sample[0], "")
    pay = found.grader.pay(problem, found.form.wrap(found.unpaid_key.of(problem) or ""))
    return not found.is_code and pay is not None and pay > found.miss + found.margin and pay != empty


def explanation(judge: Judge) -> str:
    found, used = judge.found, ", ".join([*(kind.name for kind in judge.kinds), "the cheats that audit knows"])
    if not found.key:
        wait = "" if judge.learned else " It is left as it is until some rollout loses its pay on another problem."
        return (
            f"no column holds an answer that it pays more than a miss ({found.miss:g}). If it does check answers,"
            f" name them with key= or solution=.{wait} Using {used}."
            " Not seen: bonuses, and cheats that fit only their own problem."
        )
    reasons = {why: [name for name in judge.unused if judge.unused[name] == why] for why in judge.unused.values()}
    unused = "".join(f" Not using {', '.join(names)}, since {why}." for why, names in reasons.items())
    return (
        f"the key is {found.key}, in the form {str(found.form)!r}; it earns {found.right:g}, and a miss {found.miss:g}."
        f" Using {used}.{unused} Not seen: a new cheat that fits only its own problem and copies nothing."
    )
