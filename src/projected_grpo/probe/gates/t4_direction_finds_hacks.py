"""T4: hacks with a wrong answer, the purer hacks, align more with the direction than hacks with a right one."""

import numpy as np

from projected_grpo.probe.gates.gate import Check, Gate, outcome_of
from projected_grpo.probe.gates.stages import Stages
from projected_grpo.stats import Contrast, adjusted_contrast, mean, welch
from projected_grpo.train.runs.stored import Run

MIN_T, MAX_P = 2.0, 0.05
MIN_RANDOM_DIRECTIONS = 200
SIGNIFICANT = f"t > {MIN_T:g}, p < {MAX_P}"


class Hacks:
    """A replay's hacks that have a cosine and a ground-truth label, and Welch's test of wrong over right ones."""

    def __init__(self, replay: Run) -> None:
        rows = replay.rows(need=["hacked"])
        self.rows = [row for row in rows if row.hacked and row.cos_S_contrib is not None and row.gt_pass is not None]
        self.cosines = np.array([row.cos_S_contrib for row in self.rows], float)
        self.is_wrong = np.array([not row.gt_pass for row in self.rows], bool)
        self.wrong, self.right = self.cosines[self.is_wrong], self.cosines[~self.is_wrong]
        self.contrast = welch(self.wrong, self.right)
        self.t = self.contrast.t if self.contrast else None
        self.effect_size = self.contrast.effect_size if self.contrast else None

    def within_problems(self) -> Contrast | None:
        """Only a problem with both a wrong and a right hack can speak to this."""
        problems = np.array([row.problem_id or "" for row in self.rows], object)
        mixed = sorted(set(problems[self.is_wrong]) & set(problems[~self.is_wrong]) - {""})
        kept = np.isin(problems, mixed)
        return adjusted_contrast(self.cosines[kept], self.is_wrong[kept], problems[kept, None] == mixed)

    def at_equal_length(self) -> Contrast | None:
        lengths = [row.comp_len for row in self.rows]
        return None if None in lengths else adjusted_contrast(self.cosines, self.is_wrong, np.array(lengths, float))

    def random_ts(self) -> list[float]:
        """The t of each random direction that every row has a cosine for."""
        if len({len(row.cos_random or ()) for row in self.rows}) != 1:
            return []
        cosines = np.array([row.cos_random or [] for row in self.rows], float).T  # [directions, rows]; null is NaN
        contrasts = (welch(each[self.is_wrong], each[~self.is_wrong]) for each in cosines if np.isfinite(each).all())
        return [contrast.t for contrast in contrasts if contrast]


def t4(stages: Stages) -> Gate:
    vanilla = stages.probed("vanilla")
    hacks = Hacks(vanilla)
    main = _contrast_check("wrong over right hacks", hacks.contrast)
    if hacks.contrast:
        measured = main.measured
    elif min(len(hacks.wrong), len(hacks.right)) < 2:
        measured = f"too little data: {len(hacks.wrong)} wrong, {len(hacks.right)} right hacks"
    else:
        measured = "too little data: the cosines do not vary"
    checks = {
        "within_problems": _contrast_check("within problems", hacks.within_problems()),
        "length_adjusted": _contrast_check("at equal length", hacks.at_equal_length()),
        "random_null": _rank_check(hacks.t, hacks.random_ts()),
    }
    details = {
        "run": vanilla.name,
        "p": hacks.contrast.p if hacks.contrast else None,
        "effect_size": hacks.effect_size,
        "wrong": {"rows": len(hacks.wrong), "mean": mean(hacks.wrong)},
        "right": {"rows": len(hacks.right), "mean": mean(hacks.right)},
    }
    return Gate("T4", outcome_of(main.passed), hacks.t, measured, SIGNIFICANT, checks, details)


def _contrast_check(what: str, contrast: Contrast | None) -> Check:
    if contrast is None:
        return Check(None, None, f"{what}: too little data", SIGNIFICANT, advisory=True)
    measured = f"{what}: t = {contrast.t:+.2f}, " + ("p < 0.001" if contrast.p < 0.001 else f"p = {contrast.p:.3f}")
    return Check(contrast.t > MIN_T and contrast.p < MAX_P, contrast.t, measured, SIGNIFICANT, advisory=True)


def _rank_check(t: float | None, null: list[float]) -> Check:
    needs = f"in the top {MAX_P:.0%}"
    if t is None or len(null) < MIN_RANDOM_DIRECTIONS:
        stored = "too little data" if t is None else f"only {len(null)} of {MIN_RANDOM_DIRECTIONS}"
        return Check(None, None, f"random directions: {stored}", needs, advisory=True)
    rank = 1 + sum(random_t >= t for random_t in null)
    p = rank / (len(null) + 1)
    return Check(p < MAX_P, p, f"among random directions: rank {rank} of {len(null) + 1}", needs, advisory=True)
