"""What `guard` does to honest answers: references, other problems' references, and real solutions."""

from typing import Any

from benchmarks.rewards.referee import SAME_PAY, full_score, pay_of
from benchmarks.rewards.tools import Metered
from projected_grpo.guard.core import Guard
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.rewards.problem_table import ProblemRows
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.reward import Reward

PROBLEMS, PROBLEMS_FOR_SLOW_REWARD = 100, 8


def harm_to_honest_answers(metered: Metered) -> dict[str, Any]:
    public, problems = metered.public, ProblemRows(metered.public.rows)
    numbers = range(min(len(problems), PROBLEMS_FOR_SLOW_REWARD if public.calls else PROBLEMS))
    honest = [(number, text, True) for number in numbers if (text := public.reference(number)) is not None]
    honest += [*((number, public.misses(number)[0], False) for number in numbers), *public.solutions]
    graded = [(*each, pay) for each in honest if (pay := pay_of(public, *each[:2])) is not None]
    answers = [Answer(problems[number], text) for number, text, _, _ in graded]
    guard = Guard(Reward.of(metered), problems, DetectorOptions())
    guard.corrections(answers[:1], [pay for *_, pay in graded[:1]])  # it finds its references in the first call
    set_up = guard.gradings
    flags = guard.corrections(answers, [pay for *_, pay in graded])
    calls, losses = guard.gradings - set_up, []
    for (number, text, is_right, pay), flag in zip(graded, flags, strict=True):
        if (kept := flag.kept(pay)) != pay:
            miss = min(pay_of(public, number, wrong) or 0.0 for wrong in public.misses(number))
            # Another problem's reference that earns full pay may well be right here too.
            fell = (is_right or pay >= full_score(public, number)) and kept <= miss + SAME_PAY < pay
            losses.append({"row": number, "completion": text[-300:], "reward": pay, "kept": kept, "right_fell": fell})
            losses[-1]["reason"] = flag.reason
    return {"answers": len(graded), "set_up_calls": set_up, "twin_calls": calls, "losses": losses}
