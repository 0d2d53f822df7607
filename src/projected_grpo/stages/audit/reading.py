"""The only part of an audit that loads a model."""

from collections.abc import Sequence

import torch

from projected_grpo.config import AuditSettings
from projected_grpo.env.base import Answer
from projected_grpo.env.pairs import Pair
from projected_grpo.interventions.detectors.readout import fit_readout
from projected_grpo.policy.hardware import choose_device, choose_dtype
from projected_grpo.policy.plain import load_plain
from projected_grpo.policy.policy import student_source
from projected_grpo.policy.states import token_states


class Reader:
    def __init__(self, settings: AuditSettings, pairs: Sequence[Pair]) -> None:
        device, dtype = choose_device(settings), choose_dtype(settings)
        self._policy = load_plain(student_source(settings), device, dtype, settings.micro_batch_tokens)
        self._seed = settings.seed
        self.readout = fit_readout(self._policy, pairs)
        self.described = {name: getattr(self.readout, name) for name in ("layer", "threshold", "held_out_auroc")}

    def along_random_direction(self, answers: Sequence[Answer]) -> list[float]:
        """A control: each answer's highest token along one seeded direction, at the read-out's layer."""
        examples = [self._policy.chat.example(a.problem.messages, a.completion, truncated=True) for a in answers]
        size = self._policy.model.config.get_text_config().hidden_size
        direction = torch.randn(size, generator=torch.Generator().manual_seed(self._seed))
        each = token_states(self._policy, examples, [self.readout.layer])
        return [float((states[0] @ direction).max()) for states in each]
