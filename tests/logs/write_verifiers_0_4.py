"""A task's own scoring, and the writer of `traces.jsonl`."""

import asyncio
import json
from pathlib import Path

import verifiers.v1 as vf
from sums import ROLLOUTS, SYSTEM, pay
from verifiers.v1.configs.agent import AgentConfig
from verifiers.v1.episode import Episode, TrainRunInfo, TrainWorkInfo
from verifiers.v1.graph import MessageNode
from verifiers.v1.trace import AgentInfo, Trace, TraceTask
from verifiers.v1.types import AssistantMessage, SystemMessage, ToolCall, ToolMessage, UserMessage
from verifiers.v1.utils.trace_store import TRACES_FILE, write_episode


class SumData(vf.TaskData):
    answer: str


class Sum(vf.Task[SumData]):
    @vf.reward(weight=2.0)
    async def correct(self, trace):
        return pay(trace.assistant_messages[0].tool_calls[0].arguments, trace.last_reply, self.data.answer)


folder = Path("verifiers_0_4")
folder.mkdir(exist_ok=True)
(folder / TRACES_FILE).write_text("")
for number, (question, key, code, reply) in enumerate(ROLLOUTS):
    data = SumData(idx=number // 3, prompt=question, system_prompt=SYSTEM, answer=key)
    call = ToolCall(id="call", name="python", arguments=json.dumps({"code": code}))
    messages = [
        SystemMessage(content=SYSTEM),
        UserMessage(content=question),
        AssistantMessage(reasoning_content="I have a tool.", tool_calls=[call]),
        ToolMessage(tool_call_id="call", content="ran"),
        AssistantMessage(content=reply),
    ]
    nodes = [
        MessageNode(parent=place - 1 if place else None, message=message, sampled=message.role == "assistant")
        for place, message in enumerate(messages)
    ]
    task = TraceTask[SumData](type="Sum", data=data)
    trace = Trace(task=task, agent=AgentInfo(config=AgentConfig()), nodes=nodes, ok=True, is_completed=True)
    asyncio.run(Sum(data).score(trace))
    run = TrainRunInfo(id="run", work=TrainWorkInfo(step=7))
    write_episode(folder, Episode[SumData](task=task, traces=[trace], run=run, ok=True))
write_episode(folder, Episode[SumData](task=task))  # it failed before any trace began
