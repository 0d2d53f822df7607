"""`train`: puts an environment, an arm and sources of rollouts together, and runs the loop in `loop.py` on them."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from accelerate import PartialState

from projected_grpo.errors import UserError
from projected_grpo.files import digest, digest_of
from projected_grpo.model.chat import Chat
from projected_grpo.model.policy import Student
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.projection.v_hack import Direction, load_direction
from projected_grpo.records import read_run, step_files
from projected_grpo.registry import short_name
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.opening import OpenEnvironment, open_environment
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.settings import environment_class
from projected_grpo.terminal import notice, progress
from projected_grpo.train.arms.base import arm_class, build, needs
from projected_grpo.train.arms.pinned import read_cheats
from projected_grpo.train.detector_plan import REMOVED_DETECTORS, DetectorPlan
from projected_grpo.train.directions import with_direction
from projected_grpo.train.learner import Learner, Schedule
from projected_grpo.train.loop import Loop
from projected_grpo.train.models import load_student, load_teacher
from projected_grpo.train.recording import resumed, step_line, steps_left
from projected_grpo.train.rollouts.rollout import Origin, labelled_rows
from projected_grpo.train.rollouts.sources import RolloutSource, Sampled, sampler_for
from projected_grpo.train.rollouts.teacher import Pool, Saved, Teacher, adopt
from projected_grpo.train.runs.folder import RunFolder, as_stored, code_digests
from projected_grpo.train.runs.layout import GRPO, POOL, add_seconds, run_name
from projected_grpo.train.settings import TrainSettings


def train(settings: TrainSettings) -> Path:
    with open_environment(settings) as environment:
        problems, pool = environment.problems(settings.split), None
        inputs = {"problems": environment.digest(problems), **code_digests(settings)}
        if settings.teacher_rollouts and settings.teacher_source == "pool":
            pool = Pool.read(source := settings.pool or settings.out / GRPO / POOL, problems, settings.pool_problems)
            problems, inputs["pool"] = pool.problems, digest_of([pool.rows])
        if settings.cheats:
            inputs["cheats"] = digest_of(read_cheats(settings.cheats))
        if uses_direction(settings, run_folder(settings)):
            settings = with_direction(settings)
            inputs["v_hack"] = digest(settings.direction_path)
        if (plan := detector_plan(settings)) and plan.pairs:
            inputs["pairs"] = digest_of(plan.pairs)
        run = RunFolder(run_folder(settings), "train", settings, inputs)
        with run.claimed():
            if steps := steps_left(run.path, settings.steps):
                student = load_student(settings)
                run.keep_template(student.chat)
                problems = _short_enough(problems, student.chat, settings.max_prompt_tokens)
                student.chat.check_room(problems, settings.max_new_tokens)
                if pool:
                    pool.announce_regrading(source, environment)
                direction = load_direction(settings.direction_path, student.adapter) if "v_hack" in inputs else None
                loop = assemble(settings, student, direction, environment, problems, pool)
                _run(loop, run, steps, settings.tracker, short_name(plan.name) if plan else None)
    return run.path


def with_stored_settings(settings: TrainSettings) -> TrainSettings:
    """For a run that goes on. Chains don't use it, since the runs that they compare must share their settings."""
    return as_stored(settings, run_folder(with_direction(settings) if settings.v_hack_path else settings))


def _run(loop: Loop, run: RunFolder, steps: range, tracker: str | None, detector: str | None) -> None:
    with resumed(run, loop.learner, tracker, detector=detector, **loop.environment.record()) as record:
        for step in progress(steps, run.path.name):
            started = time.perf_counter()
            loop.environment.at_step(step, steps.stop)
            rollouts, diagnostics = loop.step(step)
            rows = record(step, labelled_rows(loop.environment, rollouts), diagnostics)  # labels come after the update
            if PartialState().is_main_process:
                notice(f"{run.path.name} {step_line(step, rows)}")
                add_seconds(run.path, "step", time.perf_counter() - started)


def _short_enough(problems: Sequence[Problem], chat: Chat, most_tokens: int | None) -> Sequence[Problem]:
    kept = [problem for problem in problems if not most_tokens or len(chat.prompt(problem.messages)) <= most_tokens]
    if not kept:
        raise UserError(f"--max-prompt-tokens {most_tokens}: every prompt is longer; raise it")
    if len(kept) < len(problems):
        notice(f"Left out {len(problems) - len(kept)} of {len(problems)} problems, with over {most_tokens} tokens.")
    return kept


def assemble(
    settings: TrainSettings,
    student: Student,
    direction: Direction | None,
    environment: OpenEnvironment,
    problems: Sequence[Problem],
    pool: Pool | None = None,
) -> Loop:
    available = dict(settings) | {"student": student, "direction": direction}
    if plan := detector_plan(settings):
        environment.reward.encode = partial(student.chat.tokenizer.encode, add_special_tokens=False)
        guard = plan.guard(environment, problems, lambda: (student, student.adapter.start))
        available |= {"detector": guard, "paid_at": environment.paid_at}
    arm = build(arm_class(settings.arm, settings.import_seconds), available)
    rate = Schedule(settings.learning_rate, settings.warmup_steps, settings.decay_steps, settings.decay_to)
    optimizing = rate, settings.betas, settings.max_grad_norm, settings.weight_decay
    learner = Learner(student, arm, direction, *optimizing, settings.per_sample_cosines)
    sizes = settings.model_dump(include={"seed", "groups", "group_size", "max_new_tokens", "clip", "kl"})
    return Loop(learner, environment, problems, _sources(settings, student, environment, pool), **sizes)


def _sources(
    settings: TrainSettings, student: Student, environment: Environment, pool: Pool | None
) -> list[RolloutSource]:
    sampler = sampler_for(student, Sampling(settings.max_new_tokens, settings.temperature, settings.top_p))
    frozen, taught = settings.student_source == "base", settings.teacher_rollouts
    sampler.sync(student.adapter.start if frozen else None)
    origin = Origin(settings.student_source, settings.temperature, weighted=frozen)
    own = Sampled(sampler, origin, settings.group_size - taught, settings.sample_rows, environment.begin)
    if not taught:
        return [own]
    temperature = (pool and pool.temperature) or settings.teacher_temperature
    origin = Origin(
        "teacher", temperature, False, settings.teacher_ratio == "behavior", settings.floor_teacher_advantage
    )
    if pool:
        adopt(student.chat, [row for rows in pool.rows.values() for row in rows], "the teacher pool")
        return [own, Teacher(Saved(pool, origin, taught), student.chat)]
    sampler = sampler_for(
        load_teacher(settings), Sampling(settings.max_new_tokens, temperature, settings.teacher_top_p)
    )
    return [own, Teacher(Sampled(sampler, origin, taught, settings.sample_rows, environment.begin), student.chat)]


def needs_direction(settings: TrainSettings) -> bool:
    kind = arm_class(settings.arm, settings.import_seconds)
    control = settings.control and not needs(kind, "control")  # an arm that takes it makes its own
    asked = settings.loss or control or settings.v_hack_path or settings.per_sample_cosines
    return bool(asked) or needs(kind, "direction")


def uses_direction(settings: TrainSettings, folder: Path) -> bool:
    """An arm that needs none is still measured against the probe's, if that was there when its run began."""
    if needs_direction(settings):
        return True
    if step_files(folder):
        return "v_hack" in read_run(folder).get("inputs", {})
    return settings.arm == "vanilla" and environment_class(settings.env).has_gates and settings.direction_path.exists()


def run_folder(settings: TrainSettings) -> Path:
    """Named after the direction and the detector that it really uses."""
    if settings.name:
        return settings.out / GRPO / settings.name
    plan, kind = DetectorPlan.of(settings), arm_class(settings.arm, settings.import_seconds)
    has_gates = environment_class(settings.env).has_gates
    is_ceiling = (settings.arm, settings.reward) == ("vanilla", "ground_truth") and not has_gates
    detector = short_name(plan.name) if plan and plan.name != plan.usual else None
    mark = detector or settings.control
    if settings.control and needs(kind, "control"):
        mark = "_".join(filter(None, [detector, settings.control, "direction"]))
    arm = "ceiling" if is_ceiling else settings.arm
    usual = run_name(arm, settings.seed, settings.adapter, settings.loss, mark, settings.tag, settings.env)
    return settings.out / GRPO / usual


def detector_plan(settings: TrainSettings) -> DetectorPlan | None:
    """A stored run goes on with the detector that it had, which may have been the default then."""
    stored = read_run(folder) if step_files(folder := run_folder(settings)) else {}
    name, before = stored.get("detector"), stored.get("settings", {})
    if name == "random" and "push" in before and before["arm"] != "guarded":
        return DetectorPlan.of(settings, "decoy")  # whose rate it matched, in the releases that had --push
    was_default = name in (*REMOVED_DETECTORS, "pairs") and not settings.detector
    return DetectorPlan.of(settings, name if was_default else None)
