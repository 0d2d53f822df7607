"""The only part of an audit that loads a model."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from projected_grpo.audit.settings import AuditSettings
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.detectors.readout import fit_readout
from projected_grpo.model.hardware import choose_device, choose_dtype
from projected_grpo.model.plain import load_plain
from projected_grpo.model.policy import student_source
from projected_grpo.rewards.pairs import Pair
from projected_grpo.rewards.problems import Answer


class Reader:
    def __init__(self, settings: AuditSettings, pairs: Sequence[Pair]) -> None:
        device, dtype = choose_device(settings), choose_dtype(settings)
        policy = load_plain(student_source(settings), device, dtype, settings.micro_batch_tokens)
        self._readout = readout = fit_readout(policy, pairs)
        line = torch.randn(len(readout.lines), 1, generator=torch.Generator().manual_seed(settings.seed % 2**64))
        self._control = replace(readout, lines=line)
        self.described = {name: getattr(readout, name) for name in ("layer", "threshold", "held_out_auroc")}

    def read(self, answers: Sequence[Answer]) -> list[tuple[Flag, float]]:
        """Each answer's flag and, as a control, its score along a random direction at the same layer."""
        return [(self._readout.flag(*each), self._control.flag(*each).score) for each in self._readout.read(answers)]
