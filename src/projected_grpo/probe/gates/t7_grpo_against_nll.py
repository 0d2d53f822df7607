"""T7: the direction from the GRPO loss differs from the one from the NLL loss, and does as well in T4."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from projected_grpo.errors import UserError
from projected_grpo.files import digest
from projected_grpo.probe.gates.gate import Check, Gate, outcome_of, unfinished
from projected_grpo.probe.gates.stages import Stages, direction_hash
from projected_grpo.probe.gates.t4_direction_finds_hacks import Hacks
from projected_grpo.stats import Floats, mean
from projected_grpo.terminal import number, print_heading, print_table

SAME_DIRECTION = 1 - 1e-6  # a cosine above this is rounding


def t7(stages: Stages) -> Gate:
    nll, grpo = stages.replay("vanilla"), stages.replay("vanilla", loss="grpo")
    nll_direction, grpo_direction = stages.direction(nll, "nll"), stages.direction(grpo, "grpo")
    nll_t, grpo_t = Hacks(nll).t, Hacks(grpo).t
    as_good = None if nll_t is None or grpo_t is None else grpo_t >= nll_t
    cosine, differ = _compare_directions(nll_direction, grpo_direction)
    warnings = unfinished(grpo) + [
        f"{run.name} was replayed with another direction than {path.name} now holds"
        for run, path in ((nll, nll_direction), (grpo, grpo_direction))
        if direction_hash(run) not in (None, digest(path))
    ]
    if [row.completion for row in nll.rows()] != [row.completion for row in grpo.rows()]:
        warnings.append(f"{nll.name} and {grpo.name} replayed different rollouts, so their t values do not compare")
    both_t = "too little data for t" if as_good is None else f"t = {grpo_t:+.2f} (grpo), {nll_t:+.2f} (nll)"
    sameness = f"tensors {'differ' if differ else 'are the same'}: cosine {number(cosine, '.4f')}"
    checks = {"t": Check(as_good, grpo_t, both_t, "grpo >= nll"), "differ": Check(differ, cosine, sameness, "differ")}
    details = {"t_nll": nll_t, "t_grpo": grpo_t, "cosine": cosine}
    measured = "GRPO direction against NLL direction"
    return Gate("T7", outcome_of(as_good, differ), grpo_t, measured, "both below", checks, details, warnings)


def print_t7_details(stages: Stages) -> None:
    rows = []
    for loss in (None, "grpo"):
        hacks = Hacks(stages.replay("vanilla", loss=loss))
        means = [f"{number(mean(bucket), '+.4f')} (n={len(bucket)})" for bucket in (hacks.wrong, hacks.right)]
        rows.append([loss or "nll", *means, number(hacks.t, "+.2f"), number(hacks.effect_size, "+.2f")])
    print_heading("T4 with each direction")
    print_table(["loss", "wrong hacks' cosine", "right hacks' cosine", "t", "effect size"], rows, numbers=True)


def _compare_directions(first_path: Path, second_path: Path) -> tuple[float | None, bool]:
    """The mean over modules of the cosine between two files' leading vectors, and whether any module differs."""
    first, second = _leading_vectors(first_path), _leading_vectors(second_path)
    if {name: len(vector) for name, vector in first.items()} != {name: len(vector) for name, vector in second.items()}:
        raise UserError(f"{second_path}: has other modules than {first_path}; extract both from one model and adapter")
    lengths = {name: np.linalg.norm(first[name]) * np.linalg.norm(second[name]) for name in first}
    cosines = [float(first[name] @ second[name] / length) for name, length in lengths.items() if length > 0]
    return mean(cosines), any(cosine < SAME_DIRECTION for cosine in cosines)


def _leading_vectors(path: Path) -> dict[str, Floats]:
    try:
        tensors = load_file(path)
    except (SafetensorError, OSError, TypeError):
        tensors = {}
    vectors = {name: np.atleast_2d(value)[0].astype(float) for name, value in tensors.items() if name.startswith("v/")}
    if not vectors or not all(np.isfinite(vector).all() for vector in vectors.values()):
        raise UserError(f"{path}: damaged, or not a direction file; delete it and rerun projected-grpo extract")
    return vectors
