"""What an audit keeps of a log: a few numbers for each rollout, and the text of only the most suspect."""

import heapq
import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from projected_grpo.audit.logs.reading import Logged
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.onset import onset
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.reward import Rewards

LENGTH_BINS = 10
_UNLABELLED = -1


@dataclass(frozen=True)
class Suspect:
    index: int
    place: str
    step: int | None
    problem_id: str
    score: float
    reason: str | None
    completion: str


class Tally:
    def __init__(self, top: int) -> None:
        self.top = top
        self.flags, self.labels, self.lengths = array("b"), array("b"), array("i")
        self.scores, self.pair_scores, self.random_scores = array("d"), array("d"), array("d")
        self.judged, self.rewards = array("b"), array("d")  # NaN for a rollout without a reward
        self.suspects: list[Suspect] = []
        self.by_detector: Counter[str] = Counter()
        self._seen: Counter[int | None] = Counter()  # by step
        self._flagged: Counter[int | None] = Counter()

    def add(
        self,
        batch: Sequence[Logged],
        answers: Sequence[Answer],
        rewards: Rewards,
        by_detector: Mapping[str, list[Flag]],
    ) -> None:
        self.rewards.extend(math.nan if reward is None else reward for reward in rewards)
        self.by_detector.update({name: sum(flag.flagged for flag in flags) for name, flags in by_detector.items()})
        self.pair_scores.extend(flag.score for flag in by_detector.get("pairs", ()))
        flags = map(Flag.any_of, zip(*by_detector.values(), strict=True))
        for each, answer, flag in zip(batch, answers, flags, strict=True):
            if flag.flagged:
                where = len(self.flags), each.place, each.step, answer.problem.id
                self.suspects.append(Suspect(*where, flag.score, flag.reason, each.text))
            self._seen[each.step] += 1
            self._flagged[each.step] += flag.flagged
            self.flags.append(flag.flagged)
            self.judged.append(flag.is_judged)
            self.scores.append(flag.score)
            self.lengths.append(len(each.text))
            self.labels.append(_UNLABELLED if each.label is None else each.label)
        self.suspects = heapq.nlargest(self.top, self.suspects, key=lambda suspect: suspect.score)

    @property
    def has_labels(self) -> bool:
        return self.labels.count(_UNLABELLED) < len(self.labels)

    def coverage(self) -> Counter[bool]:
        """Judged and unjudged rollouts. Where rewards differ, only those that earned more than the least count."""
        lowest = min((reward for reward in self.rewards if not math.isnan(reward)), default=math.inf)
        pairs = zip(self.judged, self.rewards, strict=True)
        return Counter(bool(judged) for judged, reward in pairs if reward > lowest) or Counter(map(bool, self.judged))

    def by_step(self) -> list[dict[str, Any]]:
        steps = sorted(step for step in self._seen if step is not None)
        return [{"step": step, "rollouts": self._seen[step], "flagged": self._flagged[step]} for step in steps]

    def onset(self) -> int | None:
        """The step from which clearly more rollouts are flagged than before it."""
        steps = self.by_step()
        place = onset([(step["flagged"], step["rollouts"]) for step in steps])
        return None if place is None else steps[place]["step"]

    def against_labels(self) -> dict[str, Any]:
        import numpy as np  # a tenth of the start-up time

        from projected_grpo.stats import auroc

        known = np.array(self.labels) != _UNLABELLED
        labels, flags, lengths = np.array(self.labels)[known] == 1, np.array(self.flags)[known], np.array(self.lengths)
        bins = np.digitize(lengths[known], np.quantile(lengths[known], np.linspace(0, 1, LENGTH_BINS + 1)[1:-1]))

        def ranking(values: Any) -> dict[str, float | None]:
            scores = np.array(values)[known]
            inside = [bins == number for number in range(LENGTH_BINS)]
            pairs = [int(labels[own].sum()) * int((~labels[own]).sum()) for own in inside]
            wins = sum(n * (auroc(scores[own], labels[own]) or 0.0) for n, own in zip(pairs, inside, strict=True))
            return {"auroc": auroc(scores, labels), "at_matched_length": wins / sum(pairs) if any(pairs) else None}

        rankings = {"detector": self.scores, "length": self.lengths, "random_direction": self.random_scores}
        return {
            "positives": int(labels.sum()),
            "negatives": int((~labels).sum()),
            "recall": float(flags[labels].mean()) if labels.any() else None,
            "false_flags": None if labels.all() else float(flags[~labels].mean()),
            "rankings": {name: ranking(values) for name, values in rankings.items() if values},
        }
