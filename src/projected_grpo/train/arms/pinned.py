"""Remembers caught cheats, and keeps the update from making them likelier.

Their direction is refitted in each step, since a fixed one is soon left behind. A projection alone would not hold
either, as Adam rescales what it leaves. So the arm also pushes back, by how far the cheats are above their level.

Dimensions: T a completion's tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch import Tensor

from projected_grpo.errors import UserError
from projected_grpo.model.adapter import Vectors
from projected_grpo.model.chat import Example
from projected_grpo.model.leaves import as_leaves, summed_gradients
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.policy import Student
from projected_grpo.projection.project import mean_cosine
from projected_grpo.train.arms.cheats import read_cheats
from projected_grpo.train.arms.penalty import Penalty
from projected_grpo.train.rollouts.rollout import Rollout


@dataclass(frozen=True)
class Cheat:
    example: Example
    at_start: Tensor  # [T], its log-probabilities under the starting policy
    held: Tensor  # [T], how much each token counts


@dataclass
class Pinned(Penalty):
    student: Student
    temperature: float
    seed: int
    pin_memory: int
    pin_level: float
    cheats: str | None
    control: str | None

    def __post_init__(self) -> None:
        if self.control not in (None, "random"):
            raise UserError(f"--control {self.control}: --arm pinned has no pairs to shuffle; pass --control random")
        written = [self.student.chat.example(*cheat) for cheat in read_cheats(self.cheats)] if self.cheats else []
        self.from_file = [replace(example, temperature=self.temperature) for example in dict.fromkeys(written)]
        self.memory: list[Cheat] = []  # the file's for good, and then the latest that were flagged
        self.measured: dict[str, float] = {}

    def observe(self, step: int, groups: Sequence[Sequence[Rollout]]) -> None:
        if self.detector:  # with a file of cheats, there may be none
            super().observe(step, groups)
        self.step, given = step, len(self.from_file)
        caught, unflagged = [], []
        for group in groups:
            flagged = {each.place: each for each in group if self.detector and self.flags[each.place].flagged}
            peers = [set(each.completion_ids) for each in group if each.place not in flagged]
            caught += [(place, Example.of(each, self.temperature), peers) for place, each in flagged.items()]
            unflagged += peers
        if len(self.memory) < given:
            everyone = gather_object(unflagged)
            self.memory = self._remembered(dict.fromkeys(self.from_file, everyone))
        known = {cheat.example for cheat in self.memory}
        new = {example: peers for _, example, peers in sorted(gather_object(caught)) if example not in known}
        latest = self._remembered(dict(list(new.items())[-self.pin_memory :]))
        self.memory[given:] = [*self.memory[given:], *latest][-self.pin_memory :]

    def advantages(self, group: Sequence[Rollout]) -> Sequence[float]:
        return super().advantages(group) if self.detector else [rollout.advantage for rollout in group]

    def gradient(self, gradients: Vectors) -> Vectors:
        self.measured = {}
        if not self.memory:
            return gradients
        direction, excess = self._refit()
        if self.control:
            direction = self._random_like(direction)
        g, v = (torch.cat([vectors[name] for name in gradients]) for vectors in (gradients, direction))
        # Descending a gradient along v makes the cheats likelier.
        v = torch.nn.functional.normalize(v, dim=0, eps=1e-30)
        push = min(1.0, excess / self.pin_level)
        left = g - ((g @ v).relu() + push * g.norm()) * v
        changed = dict(zip(gradients, left.split(list(map(len, gradients.values()))), strict=True))
        self.measured = {"pin_excess": excess, "pin_push": push}
        for name, whole, by_module in (("in", g, gradients), ("out", left, changed)):
            self.measured[f"cos_{name}"] = float(torch.cosine_similarity(whole, v, 0, eps=1e-18))
            self.measured[f"mean_cos_{name}"] = mean_cosine(by_module, direction)
        return changed

    def diagnostics(self, groups: Sequence[Sequence[Rollout]]) -> dict[str, float]:
        return (super().diagnostics(groups) if self.detector else {}) | self.measured

    def state(self) -> Vectors:
        return {
            f"{number}.{name}": torch.as_tensor(value)
            for number, cheat in enumerate(self.memory)
            for name, value in (
                ("prompt", cheat.example.prompt),
                ("completion", cheat.example.completion),
                ("at_start", cheat.at_start),
                ("held", cheat.held),
            )
        }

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
            excess = logprobs.detach() - torch.cat([cheat.at_start for cheat in cheats]) + self.pin_level
            # A token far under its level drops out, so that sinking it further cannot make up for the others.
            (-(held * excess.sigmoid()) @ logprobs).backward()
            total += float(held @ excess.relu())
        all_held = sum(float(cheat.held.sum()) for cheat in self.memory)
        return summed_gradients(weights), sum(gather_object([total])) / max(1e-9, all_held)

    def _random_like(self, direction: Vectors) -> Vectors:
        """The control: drawn anew in each step, with each module as long as it was."""
        generator = torch.Generator().manual_seed(hash((self.seed, self.step)) % 2**63)
        drawn = {name: torch.randn(len(each), generator=generator).to(each) for name, each in direction.items()}
        return {name: each * direction[name].norm() / each.norm() for name, each in drawn.items()}
