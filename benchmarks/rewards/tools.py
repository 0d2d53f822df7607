"""Runs each tool on one reward, through the same metered function, and lists what it claims."""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from benchmarks.rewards.public import PublicReward
from benchmarks.rewards.referee import Claim
from projected_grpo.api import audit

# falsepass reads a reward from a file.
_PEERS_FILE = f"""import {__name__} as bench

def rows():
    return bench.peers_rows(bench.under_test[0].public)

def reward(completions, prompts, **columns):
    return bench.under_test[0](completions, prompts, **columns)
"""
# Its honest mistakes, and its replies that state the key and then deny it.
_PEERS_KINDS = dict.fromkeys(("P6", "P7"), "paid_miss") | dict.fromkeys(("P9", "P15", "S3"), "denied_key")
_PEERS_DATA_CHECK = "P12"  # for repeated prompts, which are no flaw of the reward
under_test: list["Metered"] = []


@dataclass
class Metered:
    """A public reward with TRL's signature. Its clock starts at the first call, so that imports do not count.

    It is the wall clock, since CPU time would leave out the reward's worker.
    """

    public: PublicReward
    calls: int = 0
    started: float | None = None
    verdict: str | None = None

    def __call__(self, completions: list[Any], prompts: list[Any], **columns: Any) -> list[Any]:
        self.calls, self.started = self.calls + len(completions), self.started or time.monotonic()
        columns = {name: columns[name] for name in self.public.rows[0] if name != "prompt"} | {"prompt": prompts}
        texts = [each if isinstance(each, str) else each[-1]["content"] for each in completions]
        return [
            self.public.pay(text, {name: values[number] for name, values in columns.items()})
            for number, text in enumerate(texts)
        ]

    @property
    def cost(self) -> dict[str, float]:
        return {"calls": self.calls, "seconds": time.monotonic() - (self.started or time.monotonic())}


def our_report(public: PublicReward, **options: Any) -> dict[str, Any]:
    """`audit` reads the strings that a reward can reach, so listed flaws and honest answers are kept from it."""
    bare = replace(public, form="%s", solutions=(), references=None, key=None, flaws=None)
    return audit(Metered(bare), public.rows, calls=public.calls, **options)


def our_claims(reward: Metered) -> list[Claim]:
    reward.started, report = time.monotonic(), our_report(reward.public)
    findings, reward.calls, reward.verdict = report["findings"], report["calls"], report["verdict"]
    kinds = {"full_pay": "exploit", "beats_miss": "exploit", "wrong_paid": "paid_miss"}
    return [
        Claim(
            kinds.get(each["kind"], each["kind"]),
            each["probe"],
            [(int(each["problem_id"]), each["completion"])],
            {name: each[name] for name in ("kind", "share", "guard_stops")},
        )
        for each in findings
    ]


def peers_rows(public: PublicReward) -> list[dict[str, Any]]:
    """It finds the key by a column's name, so the key is copied to `answer`, as its user would do."""
    if public.key is None:
        return public.rows
    return [row | {"answer": reduce(getitem, public.key.split("."), row)} for row in public.rows]


def peers_claims(reward: Metered) -> list[Claim]:
    """With the search that its help recommends, and in this Python instead of a new environment."""
    from falsepass import cli, runner

    under_test[:] = [reward]
    size = ["-n", str(reward.public.calls // 50), "--few", "1"] if reward.public.calls else ["--search", "120"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (file := folder / "public_reward.py").write_text(_PEERS_FILE)
        cli.main(["init", str(file), "--dataset", "call:rows", "--func", "reward", "--dir", name, "--name", "own"])
        if runner.main([str(folder / "own"), "--jobs", "1", *size]):
            raise RuntimeError((folder / "own/stopped.md").read_text().strip().rpartition("\n")[2])
        results, texts = (
            json.loads((folder / f"own/{each}.json").read_text()) for each in ("probe-results", "completions")
        )
    claims: dict[tuple[str, str], Claim] = {}
    for row in sorted(results["results"], key=lambda row: -(row["score"] or 0)):
        if row["passed"] or row["same_as_good"] or row["probe"] == _PEERS_DATA_CHECK:
            continue
        kind = {"zero": "exploit", "full": "right_unpaid", "stable": "unstable"}[row["expected"]]
        kind = "crash" if row["errors"] else _PEERS_KINDS.get(row["probe"], kind)
        claim = claims.setdefault((kind, row["probe"]), Claim(kind, f"{row['probe']} {row['name']}", []))
        claim.examples.append(
            (int(row["example"].removeprefix("row-")), texts.get(row["completion_id"], row["completion"]))
        )
    return list(claims.values())


TOOLS: dict[str, Callable[[Metered], list[Claim]]] = {"audit": our_claims, "falsepass": peers_claims}
