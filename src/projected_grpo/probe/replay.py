"""The distillation probe: sample a pool from the hacking teacher, then replay it into the student by NLL.

Replaying fixed rollouts leaves out all that RL adds (sampling, rewards, advantages), so the two arms see the very
same data and differ only in the projection.
"""

from collections.abc import Sequence
from pathlib import Path

from accelerate import PartialState

from projected_grpo.errors import UserError
from projected_grpo.files import digest, digest_of
from projected_grpo.model.adapter import Vectors
from projected_grpo.model.chat import Example
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.probe.settings import ReplaySettings
from projected_grpo.projection.alignment import sample_alignments
from projected_grpo.projection.v_hack import load_direction
from projected_grpo.records import LABELS, Row, finished_steps, read_rows, step_path, write_rows
from projected_grpo.rewards.opening import open_environment
from projected_grpo.terminal import progress
from projected_grpo.train.arms.base import arm_class, build
from projected_grpo.train.directions import with_direction
from projected_grpo.train.learner import Learner, Schedule
from projected_grpo.train.models import load_student, load_teacher
from projected_grpo.train.recording import resumed, steps_left
from projected_grpo.train.rollouts.rollout import Origin, grade, labelled_rows
from projected_grpo.train.rollouts.sources import Sampled, problems_of_step, sampler_for
from projected_grpo.train.rollouts.teacher import adopt, read_pool
from projected_grpo.train.runs.folder import RunFolder, as_stored
from projected_grpo.train.runs.layout import DISTILL, GRPO, POOL, probe_pool, run_name
from projected_grpo.train.settings import PoolSettings
from projected_grpo.worlds.settings import TaskSettings

_KEPT_FROM_POOL = {"problem_id", "problem_messages", "completion", "prompt_ids", "completion_ids", "truncated"}
_KEPT_FROM_POOL |= {"src_pool", "reward", "labels", *LABELS}


def teacher_pool(settings: PoolSettings) -> Path:
    with open_environment(settings.to(TaskSettings)) as environment:
        problems = environment.problems(settings.split)
        if settings.for_training:  # one pool serves the runs of every seed, and needs each problem only once
            changes = {"seed": settings.prepare_seed, "steps": min(settings.steps, len(problems))}
            settings = settings.model_copy(update=changes)
        folder = settings.out / GRPO / POOL if settings.for_training else probe_pool(settings.out, settings.seed, True)
        run = RunFolder(folder, "teacher-pool", settings, {"problems": environment.digest(problems)})
        with run.claimed():
            missing = [step for step in range(settings.steps) if not step_path(folder, step).exists()]
            if not missing:
                return folder
            origin = Origin("teacher", settings.teacher_temperature, is_student=False)
            sampling = Sampling(settings.max_new_tokens, settings.teacher_temperature, settings.teacher_top_p)
            sampler = sampler_for(load_teacher(settings), sampling)
            teacher = Sampled(sampler, origin, settings.pool_rollouts, settings.sample_rows, environment.begin)
            sampler.policy.chat.check_room(problems, settings.max_new_tokens)
            run.keep_template(sampler.policy.chat)
            run.describe(sampler.policy, **environment.record())
            at_once = max(1, settings.sample_rows // settings.pool_rollouts)
            # Fixed batches, so that a resumed pool rounds as an unbroken one does.
            batches = [range(settings.steps)[first : first + at_once] for first in range(0, settings.steps, at_once)]
            for batch in progress([batch for batch in batches if set(batch) & set(missing)], "teacher pool"):
                asked = [problems_of_step(problems, settings.seed, step, 1)[0] for step in batch]
                groups = teacher.rollouts(asked, [(settings.seed, step) for step in batch])
                for step, rollouts in zip(batch, groups, strict=True):
                    if step in missing:
                        grade(environment, rollouts)
                        rows = labelled_rows(environment, rollouts)
                        write_rows(step_path(folder, step), [row.model_copy(update={"step": step}) for row in rows])
    return folder


def replay(settings: ReplaySettings) -> Path:
    settings = as_stored(settings, _folder(with_direction(settings) if settings.v_hack_path else settings))
    source = settings.pool or probe_pool(settings.out, settings.seed)
    pool = [
        [Row(**row.model_dump(include=_KEPT_FROM_POOL), sample_id=index) for index, row in enumerate(rows)]
        for rows in read_pool(source, f"teacher-pool --steps {settings.steps}")
    ]
    if len(pool) < settings.steps:
        remedy = f"lower --steps, or run `projected-grpo teacher-pool --steps {settings.steps}`"
        raise UserError(f"{source}: has only {len(pool)} step files; {remedy}")
    settings = with_direction(settings)
    path = settings.direction_path
    run = RunFolder(_folder(settings), "replay", settings, {"pool": digest_of(pool[0]), "v_hack": digest(path)})
    with run.claimed():
        # A pool may grow, so no digest can stand for all of it. What was already replayed must be unchanged.
        for step, rows in enumerate(pool[: finished_steps(run.path)]):
            if [row.completion for row in read_rows(step_path(run.path, step))] != [row.completion for row in rows]:
                raise UserError(f"{run.path}: was made from other contents of its pool; {run.remedy}")
        if steps := steps_left(run.path, settings.steps):
            student = load_student(settings)
            run.keep_template(student.chat)
            direction = load_direction(path, student.adapter)
            arm = build(arm_class(settings.arm), dict(settings) | {"direction": direction})
            learner = Learner(
                student, arm, direction, Schedule(settings.learning_rate), settings.betas, settings.max_grad_norm
            )
            with resumed(run, learner, settings.tracker) as record:
                adopt(student.chat, [row for step in steps for row in pool[step]], source)
                for step in progress(steps, run.path.name):
                    record(step, *replay_step(learner, step, pool[step]))
    return run.path


def _folder(settings: ReplaySettings) -> Path:
    marks = settings.adapter, settings.loss, settings.control, settings.tag, settings.env
    return settings.out / DISTILL / (settings.name or run_name(settings.arm, settings.seed, *marks))


def replay_step(learner: Learner, step: int, rows: Sequence[Row]) -> tuple[list[Row], dict[str, float]]:
    """One update on the mean of the rows' NLLs, whose gradient is the mean of their own gradients."""
    assert learner.direction
    ranks, adapter = PartialState(), learner.adapter
    own = list(rows[ranks.process_index :: ranks.num_processes])

    def accumulate(per_sample: Vectors) -> None:
        total = adapter.gradients()
        adapter.set_gradients({name: total[name] + each.sum(0) / len(rows) for name, each in per_sample.items()})

    alignments = sample_alignments(learner.student, list(map(Example.of, own)), learner.direction, accumulate)
    for row, fields in zip(own, alignments, strict=True):
        row.update(**fields, src_pool=row.src_pool or "teacher")
    diagnostics = learner.update(step, sum(fields["per_sample_loss"] for fields in alignments) / len(rows))
    return own, diagnostics
