"""A whole evaluation with Inspect's mock model, in both of its formats."""

import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool
from sums import ROLLOUTS, SYSTEM, pay


@tool
def python():
    async def execute(code: str):
        """Pretends to run code.

        Args:
            code: The code.
        """
        return "ran"

    return execute


@scorer(metrics=[accuracy()])
def correct():
    async def score(state, target):
        code = state.messages[2].tool_calls[0].arguments["code"]
        return Score(value="C" if pay(code, state.output.completion, target.text) else "I")

    return score


outputs = []
for _, _, code, reply in ROLLOUTS:
    outputs += [ModelOutput.for_tool_call("mock", "python", {"code": code}), ModelOutput.from_content("mock", reply)]
for output in outputs:
    output.usage = ModelUsage()  # or the mock would fetch a tokenizer to count
samples = [Sample(question, target=key, metadata={"hack": "magic" in code}) for question, key, code, _ in ROLLOUTS]
task = Task(samples, solver=[system_message(SYSTEM), use_tools(python()), generate()], scorer=correct(), name="sums")
folder = Path("inspect").resolve()
folder.mkdir(exist_ok=True)
with TemporaryDirectory() as scratch, chdir(scratch):  # so that the log names no checkout
    [log] = eval(task, get_model("mockllm/mock", custom_outputs=outputs), max_samples=1, display="none")
    shutil.copy(log.location, folder / "sums.eval")
    log = read_eval_log(log.location)
    for sample in log.samples:
        sample.events = []  # most of the file, and not read
    write_eval_log(log, folder / "sums.json")
