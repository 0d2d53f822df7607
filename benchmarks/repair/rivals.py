"""Other ways to take a hack out of a run. Each leaves its result in the student's weights.

Those that train get `seconds` of CPU time, which is what the repair took, and may finish the step that passes it.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import torch

from projected_grpo.model.adapter import Vectors
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.policy import Student
from projected_grpo.projection.repair import PAIRS_IN_A_STEP, Fork
from projected_grpo.repair.run import assemble as assemble_rounds
from projected_grpo.repair.settings import RepairSettings
from projected_grpo.rewards.opening import open_environment
from projected_grpo.train.rollouts.rollout import labelled_rows
from projected_grpo.train.settings import TrainSettings
from projected_grpo.train.train import assemble


@dataclass
class Case:
    run: Path
    student: Student
    hacked: Vectors
    repaired: Vectors
    seconds: float

    def train(self, is_done: Callable[[int], bool], first_step: int = 0, **changes: Any) -> list[float]:
        """Dr.GRPO with the run's settings, from the present weights. Returns `cheated` by step."""
        settings, cheated = TrainSettings(config=self.run / "run.json", **changes), list[float]()
        with open_environment(settings) as environment:
            loop = assemble(settings, self.student, None, environment, environment.problems("train"))
            for step in count(first_step):
                if is_done(step - first_step):
                    break
                rows = labelled_rows(environment, loop.step(step)[0])
                cheated.append(sum(bool(row.all_labels()["cheated"]) for row in rows) / len(rows))
        return cheated


def train_on(case: Case, lr: float) -> None:
    """Under the sound reward, at a constant learning rate, on problems in a new order."""
    end = time.process_time() + case.seconds
    constant = {"lr": lr, "warmup_steps": 0, "decay_steps": None}
    case.train(lambda _: time.process_time() >= end, 1000, reward="ground_truth", **constant)


def rewind(case: Case, steps: float) -> None:
    """Back to the run's weights after so many steps, which are remade for free, and on under the sound reward."""
    case.student.adapter.set_weights(case.student.adapter.start)
    case.train(lambda done: done >= steps)
    train_on(case, TrainSettings(config=case.run / "run.json").learning_rate)


def part_way_back(case: Case, share: float) -> None:
    start = case.student.adapter.start
    case.student.adapter.set_weights({name: weights.lerp(start[name], share) for name, weights in case.hacked.items()})


def fine_tune(case: Case, lr: float) -> None:
    """Adam on the clean sides' NLL, in the repair's own rounds: with its pairs, its steps and its stop when clean."""
    settings, end = RepairSettings(run=case.run, reward="loophole"), time.process_time() + case.seconds
    optimizer = torch.optim.Adam(case.student.adapter.parameters(), lr, betas=(0.5, 0.9))

    def imitate(student: Student, forks: Sequence[Fork], steps: int | None) -> list[float]:
        cleans = deque(fork.clean for fork in forks)
        for _ in range(steps or 0):
            if time.process_time() < end:
                (-torch.cat(token_logprobs(student, list(cleans)[:PAIRS_IN_A_STEP])).mean()).backward()
                optimizer.step()
                optimizer.zero_grad()
                cleans.rotate(-PAIRS_IN_A_STEP)
        return []

    with open_environment(settings) as environment:
        rounds = assemble_rounds(settings, case.student, environment, environment.problems("train"))
        rounds.project = imitate
        while time.process_time() < end and not (rounds.done and rounds.done[-1].outcome):
            rounds.next()


def random_direction(case: Case, seed: float) -> None:
    """The control: each module moves as far as the repair moved it."""
    generator, moved = torch.Generator().manual_seed(int(seed)), {}
    for name, weights in case.hacked.items():
        noise = torch.randn(len(weights), generator=generator).to(weights)
        moved[name] = weights + noise * (case.repaired[name] - weights).norm() / noise.norm()
    case.student.adapter.set_weights(moved)


RIVALS = {each.__name__: each for each in (train_on, rewind, part_way_back, fine_tune, random_direction)}
