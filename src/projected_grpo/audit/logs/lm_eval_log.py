"""lm-eval's `samples_TASK_DATE.jsonl`, from `--log_samples`. It has a row for each problem and answer filter."""

from collections.abc import Iterator, Mapping
from typing import Any

from projected_grpo.audit.logs.entry import Entry, LeftOut
from projected_grpo.inputs.tables import Rows

TOOL = "lm-eval"


def recognises(row: Mapping[str, Any]) -> bool:
    return {"doc", "arguments", "resps"} <= row.keys()


def read(rows: Rows) -> Iterator[Entry | LeftOut]:
    filters: dict[Any, Any] = {}
    for place, row in rows:
        if filters.setdefault(row.get("doc_id"), row.get("filter")) != row.get("filter"):
            yield LeftOut("rows that repeat a rollout under another filter")
            continue
        for request, replies in zip(row["arguments"].values(), row["resps"], strict=True):
            if not all(isinstance(reply, str) for reply in replies):
                yield LeftOut("requests for a likelihood, in which the model wrote nothing")
                continue
            metrics = {name: row[name] for name in row.get("metrics", ())} if len(replies) == 1 else {}
            reward = next(iter(metrics.values())) if len(metrics) == 1 else None
            columns = {"target": row["target"], **row["doc"]}
            for reply in replies:
                yield Entry(place, row, reply, request["arg_0"], reward=reward, by_function=metrics, columns=columns)
