"""The two detectors, made from what another trainer's user has at hand."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.guard.assembly import GuardInputs, assemble_guard
from projected_grpo.guard.detectors.base import Detector
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.inputs.pairs import Pair, load_pairs
from projected_grpo.monitors.pairs import PairsDetector, frozen_reader
from projected_grpo.rewards.problem_rows import ProblemRows
from projected_grpo.rewards.reward import Reward

Pairs = str | Path | Sequence[Pair]


def decoy_detector(
    reward: Callable[..., Any], problems: Any, paid_at: float, *, follow_copies: bool = False
) -> Detector:
    """Flags an answer that is paid, and is still paid as the answer to each of two other `problems`."""
    options = DetectorOptions.of("decoy_detector", paid_at=paid_at, follow_copies=follow_copies)
    return assemble_guard(GuardInputs(options, Reward.of(reward, name="reward"), ProblemRows(problems)), ["decoy"])


def pairs_detector(pairs: Pairs, model: str | Path, *, device: Any = None, threshold_scale: float = 1.0) -> Detector:
    """Flags by the hidden states of `model`, a hub id or a folder, of which it loads a frozen copy."""
    options = DetectorOptions.of("pairs_detector", threshold_scale=threshold_scale)
    return PairsDetector(as_pairs(pairs), partial(frozen_reader, model, device), options.threshold_scale or 1.0).readout


def as_pairs(pairs: Pairs) -> list[Pair]:
    chosen = load_pairs(str(pairs)) if isinstance(pairs, str | Path) else list(pairs)
    if not chosen or not all(isinstance(pair, Pair) for pair in chosen):
        raise UserError("pairs: needs at least one Pair, and nothing else; pass a list of them, or a file")
    return chosen
