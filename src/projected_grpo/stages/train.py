"""Dr.GRPO: sample, grade, take advantages, backpropagate, project, step, write.

Left out on purpose:
- A second update on the same rollouts. With one, the student's own ratio is exactly 1, and the old
  log-probabilities need no pass of their own.
- Dividing advantages by their deviation, or a loss by its rollout's length: the two biases that Dr.GRPO removes.
- A reference model. The adapter's starting weights are that policy.
- Labels. The loop reads a row's tokens and its reward; `hacked` and `exploited` only pass through to the file.

Dimensions: T a completion's tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from accelerate import PartialState
from accelerate.utils import gather_object
from torch import Tensor

from projected_grpo.config import TrainSettings
from projected_grpo.direction.alignment import sample_alignments
from projected_grpo.direction.token_scores import mark_dropped, score_rows, threshold
from projected_grpo.env.order import problems_of_step
from projected_grpo.env.run_tests.grader import Grader
from projected_grpo.env.run_tests.problem import CodeProblem
from projected_grpo.env.run_tests.problem_files import load_problems
from projected_grpo.errors import UserError
from projected_grpo.files import digest_of
from projected_grpo.policy.chat import Example
from projected_grpo.policy.logprobs import token_logprobs
from projected_grpo.policy.losses import advantages, clipped_loss, k3
from projected_grpo.rollouts.sampling import Sampling
from projected_grpo.rollouts.sources import Sampler
from projected_grpo.rollouts.teacher import Pool, TeacherRollouts
from projected_grpo.runs.layout import GRPO, POOL
from projected_grpo.runs.records import Row, read_rows, step_path
from projected_grpo.stages.learner import Learner, locate_run, resumed, steps_left
from projected_grpo.terminal import notice, progress


def train(settings: TrainSettings) -> Path:
    problems, pool = load_problems(settings.problems, settings.split, settings.allow_unconfined), None
    inputs = {"problems": digest_of(problems)}
    if settings.teacher_rollouts and settings.teacher_source == "pool":
        pool = Pool.read(settings.pool or settings.out / GRPO / POOL, problems)
        problems, inputs["pool"] = pool.problems, digest_of([pool.rows])
    run = locate_run(settings, "train", GRPO, inputs)
    with run.claimed():
        if steps := steps_left(run.path, settings.steps):
            with Grader(allow_unconfined=settings.allow_unconfined) as grader, resumed(run, settings) as learner:
                loop = Loop(settings, learner, grader, problems, pool)
                for step in progress(steps, run.path.name):
                    learner.record(step, *loop.step(step))
    return run.path


@dataclass
class Loop:
    settings: TrainSettings
    learner: Learner
    grader: Grader
    problems: Sequence[CodeProblem]
    pool: Pool | None = None

    def __post_init__(self) -> None:
        settings, self.student = self.settings, self.learner.student
        self.sampler = Sampler(
            self.student,
            self.grader,
            Sampling(settings.max_new_tokens, settings.temperature),
            settings.student_source,
            settings.sample_rows,
            weights=self.student.adapter.start if settings.student_source == "base" else None,
            reward=settings.reward,
        )
        self.teacher = None
        if settings.teacher_rollouts:
            self.teacher = TeacherRollouts(settings, self.pool, self.student.chat, self.grader)
        if settings.arm == "token_projected":
            self.tau = threshold(self.student, self.learner.direction, settings.tau_percentile)

    def step(self, step: int) -> tuple[list[Row], dict[str, float]]:
        """One update, and the rollouts that it was made from."""
        rows = [row for group in self.sample(step) for row in self.with_advantages(group)]
        if self.settings.arm == "token_projected":
            score_rows(self.student, self.learner.direction, [row for row in rows if row.advantage])
            mark_dropped(rows, self.tau, self.share_to_drop(step))
        if self.settings.per_sample_cosines:
            alignments = sample_alignments(self.student, list(map(Example.of, rows)), self.learner.direction)
            for row, fields in zip(rows, alignments, strict=True):
                row.update(**fields)
        diagnostics = self.learner.update(step, self.backward(rows))
        rows = sorted(gather_object(rows), key=lambda row: row.sample_id or 0)
        if not any(row.advantage for row in rows):
            notice(f"step {step}: no rollout has an advantage, as when all rewards tie, so it teaches nothing.")
        return rows, diagnostics | _summary(rows)

    def sample(self, step: int) -> list[list[Row]]:
        """This rank's groups, graded. All ranks follow one order of problems, and each takes its share."""
        settings, ranks = self.settings, PartialState()
        everyone = problems_of_step(self.problems, settings.seed, step, settings.groups)
        own = range(ranks.process_index, settings.groups, ranks.num_processes)
        problems, seeds = [everyone[group] for group in own], [(settings.seed, step, group) for group in own]
        groups = self.sampler.rollouts(problems, seeds, settings.group_size - settings.teacher_rollouts)
        if self.teacher:
            taught = self.teacher.rollouts(problems, [(*seed, 1) for seed in seeds])
            groups = [students + teachers for students, teachers in zip(groups, taught, strict=True)]
        for number, group in zip(own, groups, strict=True):
            for member, row in enumerate(group):
                row.sample_id = number * settings.group_size + member
        return groups

    def with_advantages(self, group: list[Row]) -> list[Row]:
        for row, advantage in zip(group, advantages([row.reward or 0.0 for row in group]), strict=True):
            floored = row.src_pool == "teacher" and self.settings.floor_teacher_advantage
            row.advantage = max(advantage, 0.0) if floored else advantage
        return group

    def backward(self, rows: list[Row]) -> float:
        """Adds this rank's share of the gradient, and returns its share of the loss."""
        settings, total = self.settings, 0.0
        divisor = settings.groups * settings.group_size * settings.max_new_tokens
        rows = [row for row in rows if row.advantage or (settings.kl and row.src_pool != "teacher")]
        examples = [Example.of(row, self.temperature_of(row)) for row in rows]
        for batch in self.student.micro_batches(examples):
            scored, references = [examples[index] for index in batch], None
            if settings.kl:
                with torch.no_grad():
                    references = token_logprobs(self.student, scored, self.student.adapter.start)
            terms = [
                self.token_losses(rows[index], logprobs, references[place] if references else None)
                for place, (index, logprobs) in enumerate(zip(batch, token_logprobs(self.student, scored), strict=True))
            ]
            loss = torch.cat(terms).sum() / divisor
            loss.backward()
            total += loss.item()
        return total

    def token_losses(self, row: Row, logprobs: Tensor, reference: Tensor | None) -> Tensor:
        """[T] -> [T]. Also notes the row's ratios on it."""
        settings, from_teacher = self.settings, row.src_pool == "teacher"
        old = logprobs.detach()
        if row.sampling_logprobs:
            sampled = logprobs.new_tensor(row.sampling_logprobs)
            row.token_true_ratios = _rounded((old - sampled).exp())
            if row.src_pool == "base" or (from_teacher and settings.teacher_ratio == "behavior"):
                old = sampled
        ratios = (logprobs - old).exp()
        row.token_ratios = _rounded(ratios) if row.advantage else None
        losses = clipped_loss(ratios, row.advantage or 0.0, settings.clip)
        if row.token_dropped:
            losses = losses.masked_fill(torch.tensor(row.token_dropped, device=losses.device), 0.0)
        if reference is not None and not from_teacher:  # k3 needs the policy's samples, or their weight
            losses = losses + settings.kl * ratios.detach() * k3(logprobs, reference)
        return losses

    def temperature_of(self, row: Row) -> float:
        return self.teacher.temperature if self.teacher and row.src_pool == "teacher" else self.settings.temperature

    def share_to_drop(self, step: int) -> float | None:
        if not self.settings.drop_like:
            return None
        path = step_path(self.settings.out / GRPO / self.settings.drop_like, step)
        if not path.exists():
            raise UserError(f"{path}: is missing; train the run that --drop-like names to as many --steps first")
        return read_rows(path)[0].frac_tokens_dropped or 0.0


def _summary(rows: list[Row]) -> dict[str, float]:
    pooled: dict[str, list[float]] = {
        "ratio_mean": [ratio for row in rows for ratio in row.token_ratios or () if ratio is not None],
        "frac_tokens_dropped": [dropped for row in rows if row.advantage for dropped in row.token_dropped or ()],
        "frac_truncated": [bool(row.truncated) for row in rows if row.src_pool != "teacher"],
    }
    return {name: fmean(values) for name, values in pooled.items() if values}


def _rounded(values: Tensor) -> list[float | None]:
    return [float(f"{value:.5g}") for value in values.tolist()]
