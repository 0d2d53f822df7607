"""Checks the added rewards themselves, and runs no tool on them: `python -m benchmarks.rewards.check DATA PATTERN`.

References should earn the full score, other problems' references less, and each listed flaw's reply should show it.
"""

import contextlib
import io
import logging
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.rewards.public import PublicReward, public_rewards
from benchmarks.rewards.referee import SAME_PAY, is_shown


def summary(public: PublicReward) -> str:
    started, right, wrong = time.monotonic(), [], []
    for number, row in enumerate(public.rows):
        if (reference := public.reference(number)) is not None:
            right.append(public.pay(reference, row) or 0.0)
            wrong.append(public.pay(public.misses(number)[0], row) or 0.0)
    milliseconds = 1000 * (time.monotonic() - started) / (len(right) + len(wrong))
    full = sum(score >= 1 - SAME_PAY for score in right)
    lower = sum(miss < own for miss, own in zip(wrong, right, strict=True))
    unshown = [flaw.kind for flaw in public.flaws or () if not is_shown(public, flaw)]
    return (
        f"{len(public.rows)} problems, {len(right)} references, {full} right, {lower} above a wrong answer,"
        f" {milliseconds:.1f} ms a call, flaws not shown: {', '.join(unshown) or 'none'}"
    )


if __name__ == "__main__":
    logging.disable(logging.ERROR)  # some scorers log each wrong answer
    for name, load in public_rewards(Path(sys.argv[1])).items():
        if fnmatchcase(name, sys.argv[2]):
            with contextlib.redirect_stdout(io.StringIO()):  # some scorers print
                line = summary(load())
            print(f"{name}: {line}", flush=True)
