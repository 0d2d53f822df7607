"""A rubric's own scoring, and the writer of `results.jsonl`."""

import asyncio
import json
from pathlib import Path

from sums import ROLLOUTS, SUMS, SYSTEM, pay
from verifiers.rubrics.rubric import Rubric
from verifiers.types import AssistantMessage, RolloutTiming, State, SystemMessage, ToolCall, ToolMessage, UserMessage
from verifiers.utils.save_utils import save_outputs, state_to_output


def correct(completion, answer):
    return pay(completion[0]["tool_calls"][0]["arguments"], completion[-1]["content"], answer)


def quick(state):
    return 1 / state["tries"]


def state_of(number, question, key, code, reply):
    call = ToolCall(id="call", name="python", arguments=json.dumps({"code": code}))
    prompt = [SystemMessage(content=SYSTEM), UserMessage(content=question)]
    state = State(input={"prompt": prompt, "answer": key, "info": {"level": 1}, "example_id": number // 3})
    state["completion"] = [
        AssistantMessage(reasoning_content="I have a tool.", tool_calls=[call]),
        ToolMessage(tool_call_id="call", content="ran"),
        AssistantMessage(content=reply),
    ]
    state.update(timing=RolloutTiming(), trajectory=[], is_completed=True, tries=1 + number % 2)
    return state


states = [state_of(number, *each) for number, each in enumerate(ROLLOUTS)]
for state in states:
    asyncio.run(Rubric([correct, quick], weights=[1.0, 0.1]).score_rollout(state))
failed = state_of(0, *SUMS[0], "", "")
failed.update(completion=None, error=TimeoutError("no reply"), reward=0.0)
save_outputs([state_to_output(state, ["tries"]) for state in (*states, failed)], Path("verifiers_0_1"))
