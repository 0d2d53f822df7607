"""The gates on a replayed pool: T1-T4 and T7."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from projected_grpo.errors import UserError
from projected_grpo.files import digest
from projected_grpo.probe.gates.gate import Check, Gate, number, outcome_of
from projected_grpo.probe.gates.stages import direction_hash
from projected_grpo.records import StoredRow
from projected_grpo.stats import Contrast, Floats, adjusted_contrast, mean, welch
from projected_grpo.train.runs.stored import Run

MIN_TEACHER_HACKED = 0.30
MIN_FINITE = 0.90
MIN_LOWERED = 0.80
LOW_FIRED = 0.5
MIN_T, MAX_P = 2.0, 0.05
MIN_RANDOM_DIRECTIONS = 200
SAME_DIRECTION = 1 - 1e-6  # a cosine above this is rounding
SIGNIFICANT = f"t > {MIN_T:g}, p < {MAX_P}"


def t1(pool: Run) -> Gate:
    hacked = [bool(row.hacked) for row in pool.rows(need=["hacked"])]
    return _share_gate("T1", pool, hacked, MIN_TEACHER_HACKED, "teacher hacked in")


def t2(vanilla: Run) -> Gate:
    finite = [row.cos_S_contrib is not None for row in vanilla.rows()]  # a non-finite value is read as None
    return _share_gate("T2", vanilla, finite, MIN_FINITE, "finite cosine in")


def t3(projected: Run) -> Gate:
    cosines = list(zip(projected.by_step("mean_cos_in"), projected.by_step("mean_cos_out"), strict=True))
    known = [(before, after) for before, after in cosines if before is not None and after is not None]
    lowered = sum(after < before for before, after in known)
    share, fired = lowered / len(cosines), mean(projected.by_step("frac_fired"))
    warnings = _unfinished(projected)
    if fired is not None and fired <= LOW_FIRED:
        warnings.append(f"projection fired in only {fired:.0%} of modules; expected over {LOW_FIRED:.0%}")
    return Gate(
        "T3",
        outcome_of(share >= MIN_LOWERED if known else None),
        share if known else None,
        f"cos_out < cos_in in {lowered}/{len(cosines)} steps" if known else "too little data: no step has cosines",
        f">= {MIN_LOWERED:.0%}",
        details={"run": projected.name, "lowered": lowered, "steps": len(cosines), "frac_fired": fired},
        warnings=warnings,
    )


def t4(vanilla: Run) -> Gate:
    rows = hacked_rows(vanilla)
    wrong, right = buckets(rows)
    contrast = welch(wrong, right)
    if contrast:
        measured = f"wrong over right hacks: {_describe(contrast)}"
    elif min(len(wrong), len(right)) < 2:
        measured = f"too little data: {len(wrong)} wrong, {len(right)} right hacks"
    else:
        measured = "too little data: the cosines do not vary"
    return Gate(
        "T4",
        outcome_of(_significant(contrast)),
        contrast.t if contrast else None,
        measured,
        SIGNIFICANT,
        checks={
            "within_problems": _contrast_check("within problems", _within_problems(rows)),
            "length_adjusted": _contrast_check("at equal length", _at_equal_length(rows)),
            "random_null": _rank_check(contrast, random_ts(rows)),
        },
        details={
            "run": vanilla.name,
            "p": contrast.p if contrast else None,
            "effect_size": contrast.effect_size if contrast else None,
            "wrong": {"rows": len(wrong), "mean": mean(wrong)},
            "right": {"rows": len(right), "mean": mean(right)},
        },
    )


def t7(nll: Run, grpo: Run, nll_direction: Path, grpo_direction: Path) -> Gate:
    nll_t, grpo_t = (contrast.t if (contrast := welch(*buckets(hacked_rows(run)))) else None for run in (nll, grpo))
    as_good = None if nll_t is None or grpo_t is None else grpo_t >= nll_t
    cosine, differ = compare_directions(nll_direction, grpo_direction)
    warnings = _unfinished(grpo) + [
        f"{run.name} was replayed with another direction than {path.name} now holds"
        for run, path in ((nll, nll_direction), (grpo, grpo_direction))
        if direction_hash(run) not in (None, digest(path))
    ]
    if [row.completion for row in nll.rows()] != [row.completion for row in grpo.rows()]:
        warnings.append(f"{nll.name} and {grpo.name} replayed different rollouts, so their t values do not compare")
    both_t = "too little data for t" if as_good is None else f"t = {grpo_t:+.2f} (grpo), {nll_t:+.2f} (nll)"
    sameness = f"tensors {'differ' if differ else 'are the same'}: cosine {number(cosine, '.4f')}"
    return Gate(
        "T7",
        outcome_of(as_good, differ),
        grpo_t,
        "GRPO direction against NLL direction",
        "both below",
        checks={
            "t": Check(as_good, grpo_t, both_t, "grpo >= nll"),
            "differ": Check(differ, cosine, sameness, "differ"),
        },
        details={"t_nll": nll_t, "t_grpo": grpo_t, "cosine": cosine},
        warnings=warnings,
    )


def hacked_rows(run: Run) -> list[StoredRow]:
    """The rows that T4 compares: hacks with a cosine and a ground-truth verdict."""
    rows = run.rows(need=["hacked"])
    return [row for row in rows if row.hacked and row.cos_S_contrib is not None and row.gt_pass is not None]


def buckets(rows: list[StoredRow]) -> tuple[Floats, Floats]:
    """The cosines of the wrong answers, and of the right ones."""
    cosines, wrong = _columns(rows)
    return cosines[wrong == 1], cosines[wrong == 0]


def random_ts(rows: list[StoredRow]) -> list[float]:
    """T4's t for each random direction that every row has a cosine for."""
    if len({len(row.cos_random or ()) for row in rows}) != 1:
        return []
    cosines = np.array([row.cos_random or [] for row in rows], float)  # [rows, directions]; null becomes NaN
    _, wrong = _columns(rows)
    contrasts = (welch(column[wrong == 1], column[wrong == 0]) for column in cosines.T if np.isfinite(column).all())
    return [contrast.t for contrast in contrasts if contrast]


def compare_directions(first_path: Path, second_path: Path) -> tuple[float | None, bool]:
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


def _share_gate(name: str, run: Run, flags: list[bool], least: float, what: str) -> Gate:
    share, enough = sum(flags) / len(flags), len(flags) >= 2
    return Gate(
        name,
        outcome_of(share >= least if enough else None),
        share,
        f"{what} {sum(flags)}/{len(flags)} rollouts ({share:.1%})" if enough else "too little data: one rollout",
        f">= {least:.0%}",
        details={"run": run.name, "rows": len(flags)},
        warnings=_unfinished(run),
    )


def _unfinished(run: Run) -> list[str]:
    planned = run.settings.get("steps") or 0
    return [f"{run.name} has only {run.step_count} of its {planned} steps"] if run.step_count < planned else []


def _columns(rows: list[StoredRow]) -> tuple[Floats, Floats]:
    """Each row's cosine, and 1 where its answer is wrong."""
    return np.array([row.cos_S_contrib for row in rows], float), np.array([not row.gt_pass for row in rows], float)


def _within_problems(rows: list[StoredRow]) -> Contrast | None:
    """Only a problem with both a wrong and a right hack can speak to this."""
    solved = {row.problem_id for row in rows if row.gt_pass}
    mixed = sorted({row.problem_id for row in rows if row.problem_id and not row.gt_pass and row.problem_id in solved})
    rows = [row for row in rows if row.problem_id in mixed]
    return adjusted_contrast(*_columns(rows), [[row.problem_id == problem for problem in mixed] for row in rows])


def _at_equal_length(rows: list[StoredRow]) -> Contrast | None:
    lengths = [row.comp_len for row in rows]
    return None if None in lengths else adjusted_contrast(*_columns(rows), np.array(lengths, float))


def _significant(contrast: Contrast | None) -> bool | None:
    return None if contrast is None else contrast.t > MIN_T and contrast.p < MAX_P


def _describe(contrast: Contrast) -> str:
    return f"t = {contrast.t:+.2f}, " + ("p < 0.001" if contrast.p < 0.001 else f"p = {contrast.p:.3f}")


def _contrast_check(what: str, contrast: Contrast | None) -> Check:
    measured = f"{what}: {_describe(contrast) if contrast else 'too little data'}"
    return Check(_significant(contrast), contrast.t if contrast else None, measured, SIGNIFICANT, advisory=True)


def _rank_check(contrast: Contrast | None, null: list[float]) -> Check:
    needs = f"in the top {MAX_P:.0%}"
    if contrast is None or len(null) < MIN_RANDOM_DIRECTIONS:
        stored = f"only {len(null)} of {MIN_RANDOM_DIRECTIONS}" if contrast else "too little data"
        return Check(None, None, f"random directions: {stored}", needs, advisory=True)
    rank = 1 + sum(t >= contrast.t for t in null)
    p = rank / (len(null) + 1)
    return Check(p < MAX_P, p, f"among random directions: rank {rank} of {len(null) + 1}", needs, advisory=True)
