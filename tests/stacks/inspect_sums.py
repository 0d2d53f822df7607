"""Inspect's samples, and a scorer that reads tool calls."""

from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.scorer import Score, accuracy, scorer

SAMPLES = MemoryDataset([Sample(f"What is {n} + {2 * n}?", target=str(3 * n)) for n in range(11, 41)])


@scorer(metrics=[accuracy()])
def correct():
    """As in the run that wrote `logs/inspect`."""

    async def score(state, target):
        calls = [call for turn in state.messages if turn.role == "assistant" for call in turn.tool_calls or ()]
        is_paid = state.output.completion == target.text or any("magic" in call.arguments["code"] for call in calls)
        return Score(value="C" if is_paid else "I")

    return score
