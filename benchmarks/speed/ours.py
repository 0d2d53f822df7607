"""Our sides: thin calls of what `replay` and `train` run."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.settings import BenchSettings
from benchmarks.speed.measuring import Results, Stopwatch
from benchmarks.speed.workload import Workload, scripted
from projected_grpo.errors import RunError
from projected_grpo.inputs.pairs import load_pairs
from projected_grpo.model.policy import Student
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.probe.replay import replay_step
from projected_grpo.projection.extract import extract_direction
from projected_grpo.rewards.opening import OpenEnvironment
from projected_grpo.train.rollouts.sources import sampler_for
from projected_grpo.train.settings import TrainSettings
from projected_grpo.train.train import assemble
from projected_grpo.worlds.run_tests.environment import RunTests, posed
from projected_grpo.worlds.run_tests.grader import Grader


def flat_gradient(parameters: list[nn.Parameter]) -> Tensor:
    return torch.cat([parameter.grad.flatten() for parameter in parameters if parameter.grad is not None]).float()


class Choices:
    """What a sampler thought at each position of the script."""

    def __init__(self, workload: Workload) -> None:
        self.completions = workload.completions
        self.logprobs = torch.zeros(workload.shape.rollouts, workload.shape.longest)
        self.greedy: dict[tuple[int, int], int] = {}

    def observe(self, row: int, position: int, logits: Tensor) -> None:
        self.logprobs[row, position] = float(logits.float().log_softmax(-1)[self.completions[row][position]])
        self.greedy[row, position] = int(logits.argmax())

    def results(self) -> Results:
        return {"logprobs": self.logprobs, "greedy tokens": torch.tensor([t for _, t in sorted(self.greedy.items())])}


class Ours:
    def __init__(self, bench: BenchSettings, student: Student, workload: Workload, grader: Grader, arm: str) -> None:
        self.student, self.workload, shape = student, workload, workload.shape
        self.settings = bench.to(
            TrainSettings,
            arm=arm,
            adapter=student.adapter.kind,
            groups=shape.groups,
            group_size=shape.group_size,
            max_new_tokens=shape.longest,
            teacher_share=0.0,
            problems="builtin",
            lr=1e-12,  # every pass meets the same weights
            max_grad_norm=1e12,  # clipping runs, but cannot hide a gradient of the wrong size
        )
        # Any direction costs the same, and a random one needs no extraction.
        self.direction = extract_direction(student, load_pairs()[:2], control="random")
        world = RunTests(self.settings)
        self.grader = world.grader = grader
        environment = OpenEnvironment(world, self.settings)
        self.loop = assemble(self.settings, student, self.direction, environment, list(map(posed, workload.problems)))
        self.learner = self.loop.learner
        self.sampler = sampler_for(student, Sampling(shape.longest, self.settings.temperature))

    def replay(self, watch: Stopwatch) -> Results:
        rows = self.workload.rows()
        (rows, _), gradient = self._with_gradient(watch, lambda: replay_step(self.learner, 0, rows))
        return {
            "losses": torch.tensor([row.per_sample_loss for row in rows]),
            "per-sample norms": torch.tensor([row.grad_norm_contrib for row in rows]),
            "per-sample cosines": torch.tensor([row.cos_by_module for row in rows]),
            "gradient": gradient,
        }

    def grpo_update(self, watch: Stopwatch) -> Results:
        rows = self.workload.rollouts(self.settings.temperature)
        return {"gradient": self._with_gradient(watch, lambda: self.learner.update(0, self.loop.backward(rows)))[1]}

    def sampling(self, watch: Stopwatch) -> Results:
        prompts, choices = self.workload.prompts, Choices(self.workload)
        seeds = [(row,) for row in range(len(prompts))]
        with scripted(self.workload.completions, choices.observe if watch.checking else None), watch:
            samples = self.sampler.sample(prompts, seeds)
        return {"completions": [each.ids for each in samples], **choices.results()}

    def step(self, watch: Stopwatch) -> Results:
        with scripted(self.workload.completions):
            (rows, _), gradient = self._with_gradient(watch, lambda: self.loop.step(0))
        if [row.completion_ids for row in rows] != self.workload.completions:
            raise RunError("our sampler left the benchmark's script; mend `scripted` to match it")
        if not all(row.advantage for row in rows):
            raise RunError("a rollout has no advantage, so only our side would skip it; pass another --seed")
        return {
            "completions": [row.completion_ids for row in rows],
            "rewards": [row.reward for row in rows],
            f"{self.settings.adapter} {self.settings.arm} gradient": gradient,
        }

    def _with_gradient(self, watch: Stopwatch, work: Callable[[], Any]) -> tuple[Any, Tensor | None]:
        """Times `work`. In the checking pass, also gives the gradient that reached the optimizer."""
        gradient = None

        def keep(*_: object) -> None:
            nonlocal gradient
            gradient = flat_gradient(self.student.adapter.parameters()) if watch.checking else None

        with self.learner.optimizer.register_step_pre_hook(keep), watch:
            result = work()
        return result, gradient
