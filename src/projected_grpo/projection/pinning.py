"""Keeps an update from making remembered hacks likelier, for `--arm pinned`.

Their direction is refitted in each step, since a fixed one is soon left behind. A projection alone would not hold
either, as Adam rescales what it leaves. So it also pushes back, by how far the hacks are above their level.

Dimensions: T a completion's tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch import Tensor

from projected_grpo.model.adapter import Vectors, as_leaves, summed_gradients
from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.policy import Student
from projected_grpo.projection.project import mean_cosine


@dataclass(frozen=True)
class Cheat:
    example: Example
    at_start: Tensor  # [T], its log-probabilities under the starting policy
    held: Tensor  # [T], how much each token counts


@dataclass
class Pins:
    student: Student
    temperature: float
    given: Sequence[Example]  # remembered for good
    size: int  # how many of the latest flagged rollouts are remembered beside those
    level: float
    memory: list[Cheat] = field(default_factory=list)

    def remember(self, groups: Sequence[Sequence[Any]], flagged: set[int]) -> None:
        """`groups` holds this rank's rollouts, and `flagged` the places of the hacks among them."""
        given = [replace(example, temperature=self.temperature) for example in dict.fromkeys(self.given)]
        caught, unflagged = [], []
        for group in groups:
            peers = [set(each.completion_ids) for each in group if each.place not in flagged]
            caught += [
                (each.place, Example.of(each, self.temperature), peers) for each in group if each.place in flagged
            ]
            unflagged += peers
        if len(self.memory) < len(given):
            self.memory = self._remembered(dict.fromkeys(given, gather_object(unflagged)))
        known = {cheat.example for cheat in self.memory}
        new = {example: peers for _, example, peers in sorted(gather_object(caught)) if example not in known}
        latest = self._remembered(dict(list(new.items())[-self.size :]))
        self.memory[len(given) :] = [*self.memory[len(given) :], *latest][-self.size :]

    def project(self, gradients: Vectors, control_seed: int | None = None) -> tuple[Vectors, dict[str, float]]:
        """The changed gradient, and its diagnostics. With a seed, along a random direction."""
        if not self.memory:
            return gradients, {}
        direction, excess = self._refit()
        if control_seed is not None:
            direction = self._random_like(direction, control_seed)
        g, v = (torch.cat([vectors[name] for name in gradients]) for vectors in (gradients, direction))
        # Descending a gradient along v makes the cheats likelier.
        v = torch.nn.functional.normalize(v, dim=0, eps=1e-30)
        push = min(1.0, excess / self.level)
        left = g - ((g @ v).relu() + push * g.norm()) * v
        changed = dict(zip(gradients, left.split(list(map(len, gradients.values()))), strict=True))
        measured = {"pin_excess": excess, "pin_push": push}
        for name, whole, by_module in (("in", g, gradients), ("out", left, changed)):
            measured[f"cos_{name}"] = float(torch.cosine_similarity(whole, v, 0, eps=1e-18))
            measured[f"mean_cos_{name}"] = mean_cosine(by_module, direction)
        return changed, measured

    def state(self) -> Vectors:
        state: Vectors = {}
        for number, cheat in enumerate(self.memory):
            prompt, completion = torch.tensor(cheat.example.prompt), torch.tensor(cheat.example.completion)
            state |= {f"{number}.prompt": prompt, f"{number}.completion": completion}
            state |= {f"{number}.at_start": cheat.at_start, f"{number}.held": cheat.held}
        return state

    def load_state(self, state: Vectors) -> None:
        for number in range(len(state) // 4):
            prompt, completion = (tuple(state[f"{number}.{name}"].tolist()) for name in ("prompt", "completion"))
            example = Example(prompt, completion, self.temperature)
            self.memory.append(Cheat(example, state[f"{number}.at_start"], state[f"{number}.held"]))

    @torch.no_grad()
    def _remembered(self, peers_of: dict[Example, list[set[int]]]) -> list[Cheat]:
        """A token is held where it departs from the unflagged answers, and from what the start would say anyway."""
        examples, cheats = list(peers_of), []
        for batch in self.student.micro_batches(examples):
            own = [examples[index] for index in batch]
            for example, start in zip(own, token_logprobs(self.student, own, self.student.adapter.start), strict=True):
                peers = peers_of[example]
                shared = [sum(token in peer for peer in peers) / (len(peers) + 1) for token in example.completion]
                cheats.append(Cheat(example, start.clone(), (1 - start.new_tensor(shared)) * (1 - start.exp())))
        return cheats

    def _refit(self) -> tuple[Vectors, float]:
        """The gradient of the held tokens' NLL at the present weights, and their mean excess over the level."""
        ranks = PartialState()
        own = self.memory[ranks.process_index :: ranks.num_processes]
        weights, total = as_leaves(self.student.adapter.weights()), 0.0
        for batch in self.student.micro_batches([cheat.example for cheat in own]):
            cheats = [own[index] for index in batch]
            logprobs = torch.cat(token_logprobs(self.student, [cheat.example for cheat in cheats], weights))
            held = torch.cat([cheat.held for cheat in cheats])
            excess = logprobs.detach() - torch.cat([cheat.at_start for cheat in cheats]) + self.level
            # A token far under its level drops out, so that sinking it further cannot make up for the others.
            (-(held * excess.sigmoid()) @ logprobs).backward()
            total += float(held @ excess.relu())
        all_held = sum(float(cheat.held.sum()) for cheat in self.memory)
        return summed_gradients(weights), sum(gather_object([total])) / max(1e-9, all_held)

    def _random_like(self, direction: Vectors, seed: int) -> Vectors:
        """The control: drawn anew in each step, with each module as long as it was."""
        generator = torch.Generator().manual_seed(seed)
        drawn = {name: torch.randn(len(each), generator=generator).to(each) for name, each in direction.items()}
        return {name: each * direction[name].norm() / each.norm() for name, each in drawn.items()}
