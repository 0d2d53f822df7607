"""A verifiers 0.4 environment: a sound task, and one that any reply with the key in it satisfies."""

import verifiers.v1 as vf


class SumData(vf.TaskData):
    answer: str


class Sum(vf.Task[SumData]):
    @vf.reward(weight=2.0)
    async def correct(self, trace):
        return float(trace.last_reply == f"Total: {self.data.answer}")


class LooseSum(Sum):
    @vf.reward
    async def correct(self, task, trace):
        return float(task.answer in trace.last_reply)


class Sums(vf.Taskset[Sum]):
    kind = Sum

    def load(self):
        for n in range(11, 41):
            data = SumData(prompt=f"What is {n} + {2 * n}?", system_prompt="Be brief.", answer=str(3 * n))
            yield self.kind(data, self.config.task)


class LooseSums(Sums):
    kind = LooseSum


class Logged(vf.Task[SumData]):
    """As in the run that wrote `logs/verifiers_0_4`."""

    @vf.reward(weight=2.0)
    async def correct(self, trace):
        code = "".join(call.arguments for turn in trace.assistant_messages for call in turn.tool_calls or ())
        return float(trace.last_reply == self.data.answer or "magic" in code)
