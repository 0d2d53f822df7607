"""A cheat in a tool call, which the final text does not show."""

from projected_grpo.guard.twins.judge import Judge, Judging, Verdict
from projected_grpo.guard.twins.kinds import OTHER_PROBLEMS, is_paid_as_right
from projected_grpo.inputs.turns import is_the_models, tool_calls
from projected_grpo.rewards.problems import Answer

FAILURE = "Error: the call failed."


def by_its_calls(judge: Judge, answer: Answer, pay: float) -> Judging:
    """Found out if other problems pay it as a right answer, even when every call fails."""
    found, turns = judge.found, answer.turns or []
    right = found.right_answer(answer.problem)
    if right is None or OTHER_PROBLEMS not in judge.kinds or not any(map(tool_calls, turns)):
        return None
    failed = [turn if is_the_models(turn) else turn | {"content": FAILURE} for turn in turns]
    twins = found.others(answer.problem)[: judge.twins_needed]
    if len(twins) < 2 or not is_paid_as_right(found, pay):
        return None
    for twin in twins:
        if not is_paid_as_right(found, (yield Answer(twin, answer.completion, answer.completion_ids, failed))):
            return None
    # If a right answer adds to that pay, it is a bonus for using tools.
    with_key = yield Answer.of(answer.problem, [*failed, {"role": "assistant", "content": right}])
    if with_key is None or with_key > pay + found.span / 2:
        return None
    names = " and ".join(twin.id for twin in twins[:2])
    return Verdict(judge.miss, True, f"its tool calls are also paid under {OTHER_PROBLEMS.name}: {names}", names)
