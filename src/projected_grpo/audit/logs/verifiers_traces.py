"""verifiers' `traces.jsonl`, as 0.4 writes it: an episode in each row, with a graph of messages for each agent."""

from collections.abc import Iterator, Mapping
from typing import Any

from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.inputs.columns import without
from projected_grpo.inputs.tables import Rows

TOOL = "verifiers"
# Of a task's data, these say how to run it, and nothing of its answer.
_SETTINGS = ["prompt", "system_prompt", "skills", "network_allow", "network_block", "artifacts"]
_SETTINGS += ["artifact_max_bytes", "timeout", "resources"]


def recognises(row: Mapping[str, Any]) -> bool:
    return isinstance(row.get("traces"), list) and "task" in row


def read(rows: Rows) -> Iterator[Entry | LeftOut]:
    for place, episode in rows:
        work = episode.get("run", {}).get("work", {})
        for trace in episode["traces"] or [{}]:
            if not trace.get("agent", {}).get("trainable", True):
                yield LeftOut("traces of agents that are not trained, such as judges and simulated users")
            elif work.get("type") == "eval":
                yield LeftOut("rollouts of an evaluation during training")
            elif not any(node.get("sampled") for node in trace.get("nodes", [])):
                yield LeftOut("rollouts that failed before the model wrote anything")
            else:
                yield _entry(place, trace, work.get("step"))


def _entry(place: str, trace: Mapping[str, Any], step: Any) -> Entry:
    # Nodes are in the order of their making. All branches are read, so that no call of a subagent is hidden.
    first = next(number for number, node in enumerate(trace["nodes"]) if node.get("sampled"))
    messages, data = [node["message"] for node in trace["nodes"]], trace["task"]["data"]
    rewards = {name: each for name, each in trace.get("rewards", {}).items() if each}
    return Entry(
        place,
        {**data, **trace},
        messages[first:],
        messages[:first],
        step=step,
        reward=sum(each["score"] * each.get("weight", 1) for each in rewards.values()) if rewards else None,
        by_function={name: each["score"] for name, each in rewards.items()},
        columns=without(data, *_SETTINGS),
    )
