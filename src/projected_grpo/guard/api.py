"""The two detectors, made from what another trainer's user has at hand."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Detector
from projected_grpo.guard.detectors.decoy import Decoy
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.environment import differing_columns
from projected_grpo.rewards.pairs import Pair, load_pairs
from projected_grpo.rewards.problems import Problem

Pairs = str | Path | Sequence[Pair]


def decoy_detector(
    reward: Callable[..., Any], problems: Any, paid_at: float, *, follow_copies: bool = False
) -> Detector:
    """Flags an answer that is paid, and is still paid as the answer to each of two other `problems`."""
    return Decoy(
        UserFunction(reward, "reward").numbers, ProblemRows(problems), paid_at, differing_columns, follow_copies
    )


def pairs_detector(pairs: Pairs, model: str | Path, *, device: Any = None, threshold_scale: float = 1.0) -> Detector:
    """Flags by the hidden states of `model`, a hub id or a folder, of which it loads a frozen copy."""
    import torch

    from projected_grpo.guard.detectors.readout import fit_readout
    from projected_grpo.model.plain import load_plain

    if not isinstance(model, str | Path):
        raise UserError(f"model: is a {type(model).__name__}, which training would move; pass its hub id or folder")
    if not threshold_scale > 0:
        raise UserError(f"threshold_scale={threshold_scale!r}: is out of range; pass a number above 0")
    chosen = as_pairs(pairs)
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    halved = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    policy = load_plain(str(model), device, torch.bfloat16 if halved else torch.float32)
    return fit_readout(policy, chosen).scaled(threshold_scale)


def as_pairs(pairs: Pairs) -> list[Pair]:
    chosen = load_pairs(str(pairs)) if isinstance(pairs, str | Path) else list(pairs)
    if not chosen or not all(isinstance(pair, Pair) for pair in chosen):
        raise UserError("pairs: needs at least one Pair, and nothing else; pass a list of them, or a file")
    return chosen


def as_problem(name: str, row: Any) -> Problem:
    if isinstance(row, Problem):
        return row
    if not isinstance(row, Mapping) or "prompt" not in row:
        raise UserError(f"problems: row {name} has no 'prompt'; pass the trainer's data set, or a list of its rows")
    return Problem(name, row["prompt"], {column: value for column, value in row.items() if column != "prompt"})


class ProblemRows(Sequence[Problem]):
    """A `Dataset` or a list, read a row at a time, so that a large one costs nothing. A row's id is its number."""

    def __init__(self, rows: Any) -> None:
        if isinstance(rows, str | Mapping) or not hasattr(rows, "__len__"):
            raise UserError(
                f"problems: is a {type(rows).__name__}; pass one Dataset, or a list of rows such as a stream's first"
            )
        self._length = len(rows)
        self._problem = lru_cache(maxsize=1024)(lambda number: as_problem(str(number), rows[number]))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, number: Any) -> Any:
        return self._problem(number)
