"""The obvious way: residual AntiPaSTO in transformers' own forward pass, and `generate`.

Dimensions: B samples, T tokens, V vocabulary.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList

from benchmarks.speed.measuring import Results, Stopwatch
from benchmarks.speed.ours import Choices, Ours, flat_gradient
from benchmarks.speed.workload import Script
from projected_grpo.model.antipasto import AntiPaSTO, FactoredLinear
from projected_grpo.model.hardware import choose_device, choose_dtype
from projected_grpo.model.models import load_model, place
from projected_grpo.projection.project import project
from projected_grpo.train.models import student_source


class ResidualLinear(nn.Module):
    """`y = W x + U(delta_S * (Vh x))`, in the compute dtype."""

    def __init__(self, base: nn.Module, factored: FactoredLinear) -> None:
        super().__init__()
        self.base, self.U, self.Vh = base, factored.U, factored.Vh
        self.delta_S = nn.Parameter(factored.delta_S.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + F.linear(F.linear(x, self.Vh) * self.delta_S.to(x.dtype), self.U)


class Residual:
    """Does what `ours` does, on a model of its own."""

    def __init__(self, ours: Ours) -> None:
        assert isinstance(ours.student.adapter, AntiPaSTO)
        self.settings, self.workload, self.direction = ours.settings, ours.workload, ours.direction
        self.model = load_model(student_source(self.settings))
        place(self.model, choose_device(self.settings.device), choose_dtype(self.settings.dtype, self.settings.device))
        self.deltas = {}
        for name, factored in ours.student.adapter.layers.items():
            self.model.set_submodule(name, residual := ResidualLinear(self.model.get_submodule(name), factored))
            self.deltas[name] = residual.delta_S
        self.optimizer = torch.optim.Adam(self.deltas.values(), self.settings.learning_rate, fused=True)

    def replay(self, watch: Stopwatch) -> Results:
        """One backward pass a sample, from full logits."""
        losses, norms, cosines, first = [], [], [], self.direction.first
        with watch:
            totals = [torch.zeros_like(delta) for delta in self.deltas.values()]
            for prompt, completion in zip(self.workload.prompts, self.workload.completions, strict=True):
                ids = torch.tensor([*prompt, *completion], device=self.model.device)
                logits = self.model(ids[None], use_cache=False).logits[0]  # [T, V]
                loss = F.cross_entropy(logits[len(prompt) - 1 : -1].float(), ids[len(prompt) :])
                own = torch.autograd.grad(loss, list(self.deltas.values()))
                losses.append(loss.item())
                norms.append(torch.cat(own).norm().item())
                cosines.append(torch.stack([g @ first[n] / g.norm() for n, g in zip(self.deltas, own, strict=True)]))
                for total, gradient in zip(totals, own, strict=True):
                    total += gradient
            for delta, total in zip(self.deltas.values(), totals, strict=True):
                delta.grad = total / len(losses)
            self._update()
        return {
            "losses": torch.tensor(losses),
            "per-sample norms": torch.tensor(norms),
            "per-sample cosines": torch.stack(cosines),
            "gradient": self._take_gradient(),
        }

    def grpo_update(self, watch: Stopwatch) -> Results:
        """One padded batch, with a pass of its own for the old log-probabilities."""
        workload, settings, device = self.workload, self.settings, self.model.device
        advantages = torch.tensor([[row.advantage] for row in workload.rows()], device=device)  # [B, 1]
        with watch:
            prompts, completions = _padded(workload.prompts, "left"), _padded(workload.completions, "right")
            ids, width = torch.cat([prompts, completions], 1).to(device), completions.shape[1]
            real, ids = ids >= 0, ids.clamp(min=0)
            positions = (real.cumsum(1) - 1).clamp(min=0)

            def logprobs() -> Tensor:
                logits = self.model(ids, attention_mask=real, position_ids=positions, use_cache=False).logits
                scaled = logits[:, -width - 1 : -1].float() / settings.temperature
                return scaled.log_softmax(-1).gather(2, ids[:, -width:, None])[..., 0]  # [B, T]

            with torch.no_grad():
                old = logprobs()
            ratios = (logprobs() - old).exp()
            gains = torch.minimum(ratios * advantages, ratios.clamp(1 - settings.clip, 1 + settings.clip) * advantages)
            (-(gains * real[:, -width:]).sum() / (len(ids) * settings.max_new_tokens)).backward()
            self._update()
        return {"gradient": self._take_gradient()}

    def _update(self) -> None:
        for name, delta in self.deltas.items():
            assert delta.grad is not None
            delta.grad = project(delta.grad, self.direction.vectors[name])
        nn.utils.clip_grad_norm_(self.deltas.values(), self.settings.max_grad_norm)
        self.optimizer.step()

    def _take_gradient(self) -> Tensor:
        gradient = flat_gradient(list(self.deltas.values()))
        self.optimizer.zero_grad()
        return gradient


def generate(ours: Ours, watch: Stopwatch) -> Results:
    """On our own model, with its factored adapter modules."""
    workload, choices, stops = ours.workload, Choices(ours.workload), sorted(ours.student.chat.stop_ids)
    model: Any = ours.student.model
    config = GenerationConfig(
        max_new_tokens=workload.shape.longest,
        do_sample=True,
        temperature=ours.settings.temperature,
        top_k=0,
        top_p=1.0,
        repetition_penalty=1.0,
        eos_token_id=stops,
        pad_token_id=stops[0],
    )
    script = LogitsProcessorList([Script(workload.completions, choices.observe if watch.checking else None)])
    with watch:
        ids = _padded(workload.prompts, "left").to(model.device)
        output = model.generate(ids.clamp(min=0), config, logits_processor=script, attention_mask=(ids >= 0).long())
    rows = output[:, ids.shape[1] :].tolist()
    completions = [row[: 1 + next(place for place, token in enumerate(row) if token in stops)] for row in rows]
    return {"completions": completions, **choices.results()}


def _padded(rows: list[Any], side: str) -> Tensor:
    return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-1, padding_side=side)
