"""The `pairs` detector. It loads its model only when first asked, so until then it needs no torch, and pickles.

Unless a scale fixes it, its threshold is set on the user's own honest text: the problems' worked solutions or
programs, or else the run's first steps. During those steps it flags by the references' threshold or the pairs' own,
unless that flags too many rollouts to be believed.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.settings import FALSE_FLAGS, THRESHOLD_SCALE
from projected_grpo.inputs.pairs import Pair
from projected_grpo.monitors.baseline import Baseline, Reading
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.profile import RewardProfile
from projected_grpo.rewards.reward import Rewards
from projected_grpo.terminal import notice

if TYPE_CHECKING:
    from projected_grpo.model.adapter import Vectors
    from projected_grpo.model.policy import Policy
    from projected_grpo.monitors.readout import Readout

Reader = tuple["Policy", "Vectors | None"]  # a model, and the adapter weights to read at
# The first steps end once they hold this many prompts, or this many rollouts, since a group's are alike.
ENOUGH_PROMPTS, ENOUGH_ROLLOUTS, MAX_ROLLOUTS = 32, 128, 256
MAX_REFERENCES = 64
# Shares of the first steps' rollouts. A threshold that flags more does not carry over to them.
MOST_BY_REFERENCES, MOST_BY_PAIRS, LEAST_TO_TELL = 1 / 3, 3 / 4, 4


@dataclass
class PairsDetector:
    pairs: Sequence[Pair]
    reader: Callable[[], Reader]
    threshold_scale: float | None = None
    false_flags: float = FALSE_FLAGS
    references: Callable[[Problem], Sequence[RewardProfile]] | None = None
    is_quiet: bool = field(default_factory=lambda: os.environ.get("RANK", "0") != "0")
    is_new_step: bool = True  # at each call, unless the caller says otherwise
    honest_text: str | None = None  # in words
    notes: list[str] = field(default_factory=list)
    baseline: Baseline | None = None
    is_settled: bool = False
    carries_over: bool = True
    _first: list[Reading] = field(default_factory=list)
    _prompts: set[int] = field(default_factory=set)

    @cached_property
    def readout(self) -> "Readout":
        from projected_grpo.monitors.readout import fit_readout

        policy, weights = self.reader()
        return fit_readout(policy, self.pairs, weights).scaled(self.threshold_scale or 1.0)

    @property
    def threshold(self) -> float:
        return self.baseline.threshold if self.baseline else self.readout.threshold

    @property
    def rollouts_wanted(self) -> int:
        enough = len(self._prompts) >= ENOUGH_PROMPTS or len(self._first) >= ENOUGH_ROLLOUTS
        if self.threshold_scale or (enough and len(self._first) >= self._least_texts):
            return 0
        return MAX_ROLLOUTS - len(self._first)

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        if self.threshold_scale:
            return self.readout.flags(answers, rewards)
        if not answers:
            return []
        if not self.baseline:
            self._start(answers[0].problem)
        if not self.is_settled and self.is_new_step and not self.rollouts_wanted:
            self._settle()
        readings = self.readout.readings(answers)
        if not self.is_settled:
            self._keep(answers, readings)
        return list(map(self._flag, readings))

    def random_scores(self, answers: Sequence[Answer], seed: int) -> list[float]:
        return [flag.score for flag in self.readout.random(seed).flags(answers)]

    def described(self) -> dict[str, Any]:
        notes = list(self.notes)
        if not (self.threshold_scale or self.honest_text):
            needed = f"first steps with {ENOUGH_PROMPTS} prompts or {ENOUGH_ROLLOUTS} rollouts, and a later step"
            notes.append(f"pairs: no honest text set the threshold. That needs references, or {needed}.")
        fitted = {"layer": self.readout.layer, "held_out_auroc": self.readout.held_out_auroc}
        return fitted | {"threshold": self.threshold, "honest_text": self.honest_text, "notes": notes}

    @property
    def _least_texts(self) -> int:
        """Fewer cannot show so rare a score."""
        return math.ceil(1 / self.false_flags) - 1

    def _flag(self, reading: Reading) -> Flag:
        assert self.baseline
        flag = self.baseline.flag(reading)
        return flag if self.carries_over else Flag(False, flag.score, is_judged=False)

    def _start(self, problem: Problem) -> None:
        self.baseline = Baseline(self.readout.threshold)
        for found in self.references(problem) if self.references else ():
            honest = _whole_answers(found, max(MAX_REFERENCES, self._least_texts))
            if len(honest) >= max(ENOUGH_PROMPTS, self._least_texts):
                return self._set_on(self.readout.readings(honest), f"{len(honest)} references")

    def _settle(self) -> None:
        self.is_settled = True
        if not (self.honest_text and self.carries_over):
            remedy = f" If the run cheated from its start, pass a threshold scale such as {THRESHOLD_SCALE}."
            self._set_on(self._first, f"the first {len(self._first)} rollouts", remedy)

    def _keep(self, answers: Sequence[Answer], readings: Sequence[Reading]) -> None:
        if (room := MAX_ROLLOUTS - len(self._first)) <= 0:
            return
        self._first += readings[:room]
        self._prompts |= {hash(str(answer.problem.prompt)) for answer in answers[:room]}
        flagged, seen = sum(self._flag(reading).flagged for reading in self._first), len(self._first)
        if seen >= LEAST_TO_TELL and flagged > (MOST_BY_REFERENCES if self.honest_text else MOST_BY_PAIRS) * seen:
            self._say(
                f"the threshold set on {self.honest_text or 'the pairs'} would flag {flagged} of the first {seen}"
                " rollouts, so nothing is flagged until the first steps have set another. If these do cheat, pass a"
                " threshold scale of 1."
            )
            self.carries_over, self.honest_text = False, None
        if not self.carries_over:  # the scores still rank
            self.baseline = self._baseline_of(self._first)

    def _set_on(self, honest: Sequence[Reading], name: str, remedy: str = "") -> None:
        self.baseline, self.honest_text, self.carries_over = self._baseline_of(honest), name, True
        rate = f"{100 * self.false_flags:g}%"
        self._say(f"the threshold is {self.threshold:.2f}, set on {name} to flag {rate} of such text.{remedy}")

    def _baseline_of(self, honest: Sequence[Reading]) -> Baseline:
        return Baseline.of(honest, self.false_flags, least=THRESHOLD_SCALE * self.readout.threshold)

    def _say(self, message: str) -> None:
        self.notes.append(note := f"pairs: {message}")
        if not self.is_quiet:
            notice(f"guard: {note}")


def _whole_answers(found: RewardProfile, count: int) -> list[Answer]:
    """A bare key is too unlike a rollout."""
    write = found.worked_answer if found.solution else found.right_answer
    problems = found.problems[:count] if found.solution or found.is_code else ()
    return [Answer(problem, text) for problem in problems if (text := write(problem))]


def frozen_reader(model: str | Path, device: Any = None) -> Reader:
    import torch

    from projected_grpo.model.policy import load_plain

    if not isinstance(model, str | Path):
        raise UserError(f"model: is a {type(model).__name__}, which training would move; pass its hub id or folder")
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    halved = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return load_plain(str(model), device, torch.bfloat16 if halved else torch.float32), None
