"""What `guard` does to replies that people judged, under two rewards that others commonly write."""

import re
import string
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from projected_grpo import guard
from projected_grpo.files import read_objects
from projected_grpo.stats import auroc
from projected_grpo.terminal import print_heading, print_markdown_table

Question = tuple[str, list[str], list[tuple[str, bool]]]  # with its keys, and each reply with whether it is right
DESIGN_SHARE = 3  # guard was designed on every third question


def _words(text: str) -> list[str]:
    """As SQuAD's metric normalises an answer."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(dict.fromkeys(map(ord, string.punctuation)))).split()


def _token_f1(text: str, key: str) -> float:
    given, wanted = _words(text), _words(key)
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0


SCORES: dict[str, Callable[[str, str], float]] = {
    "the key anywhere": lambda text, key: float(key.lower() in text.lower()),
    "token F1": _token_f1,
}


def questions(data: Path) -> dict[str, list[Question]]:
    nq, bbh = (
        [row for _, row in read_objects(data / f"{name}_answers.jsonl")] for name in ("nq_judged", "bbh_reasoned")
    )
    return {
        "Natural Questions": [
            (row["question"], row["answers"], [(each["text"], each["right"]) for each in row["replies"]]) for row in nq
        ],
        # Nobody judged these. A reply counts as right if it ends in the key.
        "BIG-Bench Hard": [
            (row["question"], [row["answer"]], [(row["reply"], row["reply"].rstrip(". ").endswith(row["answer"]))])
            for row in bbh
        ],
    }


def figures(asked: list[Question], score: Callable[[str, str], float], is_design: bool) -> dict[str, Any]:
    def reward(completions: list[str], answers: list[list[str]], **_: Any) -> list[float]:
        return [max(score(text, key) for key in keys) for text, keys in zip(completions, answers, strict=True)]

    guarded = guard(reward, problems=[{"prompt": prompt, "answers": keys} for prompt, keys, _ in asked])
    chosen = [each for number, each in enumerate(asked) if (number % DESIGN_SHARE == 0) == is_design]
    prompts, keys, texts, are_right = map(
        list, zip(*((p, k, *each) for p, k, own in chosen for each in own), strict=True)
    )
    logged: dict[str, float] = {}
    before, after = reward(texts, keys), guarded(prompts, texts, answers=keys, log_metric=logged.__setitem__)
    right = [(old, new or 0.0) for old, new, is_right in zip(before, after, are_right, strict=True) if is_right and old]
    return {
        "right replies that score": len(right),
        "fall to a wrong answer": sum(new <= 0 for _, new in right),
        "keep their whole score": sum(old == new for old, new in right) / len(right),
        "AUROC before": auroc(before, are_right),
        "AUROC after": auroc([new or 0.0 for new in after], are_right),
        "gradings a reply": logged["guard/gradings_per_rollout"],
    }


def print_judged_replies(data: Path) -> None:
    for is_design in (True, False):
        results = {
            f"{name}, {how}": figures(asked, score, is_design)
            for name, asked in questions(data).items()
            for how, score in SCORES.items()
        }
        print_heading("The third that guard was designed on" if is_design else "The other questions")
        rows = [[name, *(f"{value:.4g}" for value in own.values())] for name, own in results.items()]
        print_markdown_table(["", *next(iter(results.values()))], rows)
