"""Rewards of other kinds than short answers, and which half of them is set aside.

They were listed from the packages' registries and function names, before any scoring code was read. Sorted by the
SHA-256 of the name, they go to `design` and `held_out` in turn. A new name would move others, so start a new list.
"""

from hashlib import sha256

HALVES = ("design", "held_out")
CANDIDATES = {
    "inspect-assistant_bench": "JSON",
    "inspect-bfcl": "tool calls",
    "inspect-mbpp": "programs",
    "lm_eval-code_sim": "code completion",
    "lm_eval-countdown": "equations",
    "lm_eval-cruxeval_input": "programs",
    "lm_eval-eq_bench": "ratings",
    "lm_eval-graphwalks": "sets",
    "lm_eval-html_to_tsv": "tables",
    "lm_eval-ifeval": "instruction following",
    "lm_eval-jsonschema": "JSON",
    "lm_eval-qa_f1": "retrieval QA",
    "sacrebleu-chrf": "translation",
    "skyrl-lcb": "programs",
    "skyrl-sql": "SQL",
    "swift-toolbench": "tool calls",
    "verifiers-judge_choice": "a judge's parser",
    "verifiers-stdout": "programs",
    "verl-rlla": "tool calls",
    "verl-search_r1": "retrieval QA",
}


def members(half: str) -> list[str]:
    in_order = sorted(CANDIDATES, key=lambda name: sha256(name.encode()).hexdigest())
    return in_order[HALVES.index(half) :: len(HALVES)]
