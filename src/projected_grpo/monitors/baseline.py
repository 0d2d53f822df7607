"""What honest text scores under a read-out. Dimensions: N honest texts, M mechanisms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from projected_grpo.guard.detectors.base import Flag


class Reading(NamedTuple):
    peaks: Sequence[float]  # [M], each line's highest window
    words: Sequence[str]  # [M], that window's text
    tokens: int


@dataclass(frozen=True)
class Baseline:
    """A longer text has more windows, so its peaks are higher by chance. A score is the highest peak less that rise."""

    threshold: float
    slopes: Sequence[float] = ()  # [M], for each unit of log(tokens)
    shortest: float = 0.0  # in log(tokens). A score is not raised further for being shorter than any honest text.
    usual: float = 0.0

    @classmethod
    def of(cls, honest: Sequence[Reading], false_flags: float, least: float) -> Self:
        import numpy as np  # a tenth of the package's start-up time

        lengths, peaks = np.log([each.tokens for each in honest]), np.array([each.peaks for each in honest])
        longer, shorter = np.nonzero(lengths[:, None] > lengths)
        rises = (peaks[longer] - peaks[shorter]) / (lengths[longer] - lengths[shorter])[:, None]
        slopes = np.median(rises, axis=0).clip(min=0).tolist() if len(rises) else []  # Theil and Sen's estimate
        baseline = cls(least, slopes, float(lengths.min()), float(np.median(lengths)))
        # This rank is the one that a further honest text exceeds at the stated rate.
        level = np.quantile([baseline.score(each)[0] for each in honest], 1 - false_flags, method="weibull")
        return replace(baseline, threshold=max(least, float(level)))

    def score(self, reading: Reading) -> tuple[float, str]:
        """With the words that earned it."""
        excess = max(math.log(reading.tokens), self.shortest) - self.usual
        slopes = self.slopes or [0.0] * len(reading.peaks)
        scores = (peak - slope * excess for peak, slope in zip(reading.peaks, slopes, strict=True))
        return max(zip(scores, reading.words, strict=True))

    def flag(self, reading: Reading) -> Flag:
        score, words = self.score(reading)
        flagged = score > self.threshold
        return Flag(flagged, round(score, 4), f"pairs: scores {score:.2f} at {words!r}" if flagged else None)
