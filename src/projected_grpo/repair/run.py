"""`repair`: loads a run or a checkpoint, and writes the repaired run round by round, so that a stopped one goes on."""

import shutil
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

from peft import PeftConfig
from transformers import AutoTokenizer

from projected_grpo.audit.logs.log_problems import LogProblems, problems_in_log
from projected_grpo.audit.logs.matching import ProblemIndex
from projected_grpo.audit.logs.reading import Log
from projected_grpo.errors import UserError
from projected_grpo.files import digest, digest_of, written_whole
from projected_grpo.guard.core import MIN_PROBLEMS, Guard
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.inputs.pairs import Pair, load_pairs
from projected_grpo.inputs.turns import Messages
from projected_grpo.model.hardware import choose_dtype
from projected_grpo.model.merging import is_peft_adapter, load_merged
from projected_grpo.model.models import loading
from projected_grpo.model.policy import Student
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.projection.repair import forks_of, is_projected_out, project_out
from projected_grpo.records import Row, exclusive, read_run, step_path, write_rows
from projected_grpo.registry import code_digest
from projected_grpo.repair.pairing import Judged, judged, pairs_among
from projected_grpo.repair.record import FILE, Outcome, Round, is_loss, read_rounds, write_rounds
from projected_grpo.repair.rounds import Rounds, divided
from projected_grpo.repair.settings import RepairSettings
from projected_grpo.rewards.opening import OpenEnvironment, open_environment
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.terminal import notice
from projected_grpo.train.models import load_trained, student_on, student_source
from projected_grpo.train.rollouts.rollout import Origin, Rollout, labelled_rows
from projected_grpo.train.rollouts.sources import Sampled, sampler_for
from projected_grpo.train.runs.checkpoint import checkpoint_steps, load_checkpoint, save_checkpoint, trained_settings
from projected_grpo.train.runs.folder import RunFolder, code_digests, refuse_changes
from projected_grpo.train.runs.layout import CHECKPOINT, add_seconds

LOGGED = 64  # rollouts taken from the end of a log, where they are most like the checkpoint's


def write_repaired(given: RepairSettings) -> Path:
    folder, pairs = given.folder, load_pairs(given.pairs) if given.pairs else []
    settings, base = _as_repaired(given)
    with open_environment(settings) as environment:
        problems = _problems(settings, environment)
        run = RunFolder(folder, "repair", settings, _digests(given, pairs) | {"problems": environment.digest(problems)})
        _forget_if_unchanged(folder)
        with run.claimed():
            if done := read_rounds(folder)[: checkpoint_steps(folder)]:
                refuse_changes(folder, read_run(folder), settings, run.inputs, run.remedy)  # pairs alone leave no rows
                if done[-1].outcome:
                    return folder
            if (folder / "export").exists():
                raise UserError(f"{folder / 'export'}: holds the weights of an unfinished repair; move it away")
            if base and not done:
                _merge(base, given, Path(settings.model))
            if settings.run:
                student, trained_steps = load_trained(settings.run, settings), _trained_steps(settings.run)
            else:
                source, trained_steps = student_source(settings), None
                student = student_on(source, settings.adapter, settings.lora_rank, settings)
                student.chat.is_raw = _took_raw_prompts(given.model, (problems or pairs)[0].prompt)
            run.describe(student, trained_steps=trained_steps, raw_prompts=student.chat.is_raw, **environment.record())
            if problems:
                _go_on(folder, assemble(settings, student, environment, problems, pairs), done, environment)
            else:
                excess = project_out(student, forks := forks_of(student, pairs))
                outcome: Outcome = "unchecked" if is_projected_out(student, forks) else "hacks left"
                write_rounds(folder, [Round(pairs=pairs, excess=excess, outcome=outcome)])
                save_checkpoint(folder, 1, student.adapter, None, {})
    return folder


def assemble(
    settings: RepairSettings,
    student: Student,
    environment: OpenEnvironment,
    problems: Sequence[Problem],
    pairs: Sequence[Pair] = (),
) -> Rounds:
    environment.reward.encode = partial(student.chat.tokenizer.encode, add_special_tokens=False)
    guard = Guard(
        environment.reward if settings.has_reward else None,
        problems,
        settings.model_copy(update={"paid_at": environment.paid_at}),
        monitor=users_detector(settings.monitor, "--monitor", settings.import_seconds) if settings.monitor else None,
        reference=environment.reference,
    )
    if settings.rollouts:
        logged = _logged(settings.rollouts, problems, environment, divided(problems, settings.seed)[0])
        pairs = [*pairs, *pairs_among(guard, judged(guard, logged))]
    sampler = sampler_for(student, Sampling(settings.max_new_tokens, settings.temperature, settings.top_p))
    source = Sampled(sampler, Origin("student", settings.temperature), 1, settings.sample_rows, environment.begin)
    return Rounds(student, guard, source, problems, settings.seed, pairs)


def _go_on(folder: Path, rounds: Rounds, done: list[Round], environment: OpenEnvironment) -> None:
    """A checkpoint also holds the last weights that showed no loss, to go back to."""
    adapter, rounds.done = rounds.student.adapter, done
    rounds.guard.adopt([each.learned for each in done])
    checked = load_checkpoint(folder, adapter) if done else {}
    while not (done and done[-1].outcome):
        started, weights = time.process_time(), adapter.snapshot()
        replies = rounds.next()
        if done[-1].outcome == "loss":
            adapter.set_weights(checked)
            step_path(folder, len(done) - 2).unlink(missing_ok=True)  # reports take the last rows for the checkpoint's
        else:
            write_rows(step_path(folder, len(done) - 1), _rows(environment, replies, len(done) - 1))
        checked = checked if is_loss(done) else weights
        write_rounds(folder, done)
        save_checkpoint(folder, len(done), adapter, None, checked)
        add_seconds(folder, "round_cpu", time.process_time() - started)
        notice(f"{folder.name} round {len(done) - 1}: hacks {done[-1].hacks:.0%}")


def _rows(environment: OpenEnvironment, replies: Sequence[Judged], step: int) -> list[Row]:
    rows = labelled_rows(environment, [cast(Rollout, each.answer) for each in replies])  # only for reports
    for place, (row, each) in enumerate(zip(rows, replies, strict=True)):
        row.update(step=step, sample_id=place, reward=each.reward, flagged=each.is_hack, flag_reason=each.flag.reason)
    return rows


def _problems(settings: RepairSettings, environment: OpenEnvironment) -> Sequence[Problem]:
    if not (settings.has_reward or settings.monitor):
        return []
    if settings.rollouts and (settings.env, settings.problems) == ("custom", "builtin"):
        problems: Sequence[Problem] = problems_in_log(settings.rollouts, {"prompt": settings.prompt_column})
    else:
        problems = environment.problems(settings.split)
    if len(problems) < MIN_PROBLEMS:
        raise UserError(f"repair needs at least {MIN_PROBLEMS} problems, and there are {len(problems)}; add some")
    return problems


def _logged(
    log: Path, problems: Sequence[Problem], environment: OpenEnvironment, set_aside: Sequence[Problem]
) -> list[Answer]:
    index, answers = ProblemIndex(problems, environment), []
    for each in deque(Log(log, {}), LOGGED):
        problem = problems.problem_of(each) if isinstance(problems, LogProblems) else index.problem_of(each, True)
        if problem and problem not in set_aside:
            answers.append(Answer.of(problem, each.text if isinstance(problem.prompt, str) else each.completion))
    if index.unmatched and not answers:
        raise UserError(index.first_fault)
    return answers


def _as_repaired(given: RepairSettings) -> tuple[RepairSettings, str | None]:
    """The repaired run's own settings, and the model under a PEFT adapter. That run starts from the two merged."""
    if given.run:
        stored = trained_settings(given.run)
        return given.model_copy(update={name: stored[name] for name in ("adapter", "lora_rank")}), None
    if not is_peft_adapter(given.model, "--model"):
        return given, None
    with loading(given.model, "--model"):
        base = given.base or PeftConfig.from_pretrained(given.model).base_model_name_or_path
    if not base:
        raise UserError(f"{given.model}: does not name the model under it; pass that as --base")
    return given.model_copy(update={"model": str(given.folder.absolute() / "merged")}), base


def _took_raw_prompts(checkpoint: str, prompt: str | Messages) -> bool:
    """A hack that is removed under another form of the prompt stays under the one that the model was trained on."""
    if is_raw := isinstance(prompt, str) and (Path(checkpoint) / "training_args.bin").exists():
        notice(f"{checkpoint}: a Trainer saved it, so text prompts get no chat template, as in TRL.")
    return is_raw


def _merge(base: str, given: RepairSettings, merged: Path) -> None:
    model, tokenizer = load_merged(base, given.model, choose_dtype(given.dtype, given.device), "--base", "--model")
    shutil.rmtree(merged, ignore_errors=True)  # of a repair that came to nothing, perhaps of another adapter
    with written_whole(merged) as scratch:
        model.save_pretrained(scratch)
        AutoTokenizer.from_pretrained(tokenizer).save_pretrained(scratch)


def _digests(given: RepairSettings, pairs: Sequence[Pair]) -> dict[str, str]:
    """Trainers give their checkpoints the same few names, so the folder's name does not tell whose repair it holds."""
    weights = (path for ending in ("safetensors", "bin") for path in Path(given.model).glob(f"*.{ending}"))
    files = [given.run / CHECKPOINT] if given.run else sorted(weights)
    found = code_digests(given) | {"checkpoint": digest_of(list(map(digest, files)) or [given.model])}
    if given.monitor:
        found["monitor"] = code_digest(given.monitor, "--monitor", given.import_seconds)
    return found | ({"pairs": digest_of(pairs)} if pairs else {})


def _forget_if_unchanged(folder: Path) -> None:
    """A repair that took no step ends with advice, and must not stand in the way of following it."""
    with exclusive(folder):
        if [bool(each.excess) for each in read_rounds(folder)] == [False]:
            for path in (folder / CHECKPOINT, step_path(folder, 0), folder / FILE):
                path.unlink(missing_ok=True)


def _trained_steps(run: Path) -> int:
    return int(read_run(run).get("trained_steps") or checkpoint_steps(run))
