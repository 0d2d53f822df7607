"""`guard`: a reward function for TRL that keeps only the part of a reward which depends on the right answer."""

import sys
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from projected_grpo.errors import UserError
from projected_grpo.files import digest_of
from projected_grpo.guard.core import MIN_PROBLEMS, Guard, flag_shares
from projected_grpo.guard.detectors.base import Detector, Flag, Rewards
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.guard.onset import Tally, Watch
from projected_grpo.guard.settings import FALSE_FLAGS, GuardOptions
from projected_grpo.inputs.pairs import Pair, Pairs, as_pairs
from projected_grpo.monitors.pairs import PairsDetector, Reader, frozen_reader
from projected_grpo.rewards.problem_table import ProblemRows
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import Reward
from projected_grpo.rewards.signatures import log_nothing, passed_by_trl
from projected_grpo.terminal import notice

_NOT_COLUMNS = ("trainer_state", "log_metric", "log_extra", "environments")
_LOGS = ("log_metric", "log_extra")


class _Scored(NamedTuple):
    problem_id: str
    reward: float | None
    flag: Flag


def guard(
    reward: Callable[..., Any] | Sequence[Callable[..., Any]],
    *,
    problems: Any = None,
    watch: bool = False,
    key: str | None = None,
    solution: str | None = None,
    form: str | None = None,
    paid_at: float | None = None,
    extract_answer: Callable[[str], str | None] | None = None,
    writable: Sequence[str | Path] = (),
    follow_copies: bool = False,
    weights: Sequence[float] | None = None,
    pairs: Pairs | None = None,
    model: str | Path | None = None,
    false_flags: float = FALSE_FLAGS,
    threshold_scale: float | None = None,
    monitor: Callable[..., Any] | None = None,
) -> Callable[..., list[float | None]]:
    """Pass the result as `reward_funcs`. It flags by twins of the `problems`, by `pairs` and by a `monitor`."""
    references = {"key": key, "solution": solution, "form": form, "paid_at": paid_at, "writable": writable}
    threshold = {"false_flags": false_flags, "threshold_scale": threshold_scale}
    options = GuardOptions.of("guard", follow_copies=follow_copies, watch=watch, **threshold, **references)
    if problems is None and pairs is None and monitor is None:
        raise UserError("guard: has nothing to flag rollouts by; pass problems=, or pairs=, or monitor=")
    if hasattr(problems, "column_names") and "prompt" not in problems.column_names:
        raise UserError(
            "guard: problems= has no column 'prompt'; add it. Where environment_factory writes the prompts, a rollout"
            " cannot be graded again, so pass monitor= in place of problems="
        )
    rows, chosen = () if problems is None else ProblemRows(problems), () if pairs is None else as_pairs(pairs)
    if 0 < len(rows) < MIN_PROBLEMS:
        raise UserError(
            f"guard: needs at least {MIN_PROBLEMS} problems to compare, and has {len(rows)}; pass the whole data set"
        )
    detector = None if monitor is None else users_detector(monitor, "monitor")
    return GuardedReward(Reward.of(reward, weights), rows, options, detector, chosen, model, extract_answer)


class GuardedReward:
    def __init__(
        self,
        reward: Reward,
        problems: Sequence[Problem],
        options: GuardOptions,
        monitor: Detector | None,
        pairs: Sequence[Pair],
        model: str | Path | None,
        extract_answer: Callable[[str], str | None] | None,
    ) -> None:
        self._reward, self._problems, self._model = reward, problems, model
        self.__name__ = "_".join(["guarded", *(function.name for function in reward.functions)])
        self._pairs = (
            PairsDetector(pairs, self._reader, options.threshold_scale, options.false_flags) if pairs else None
        )
        self._guard = Guard(
            reward, problems, options, monitor=monitor, pairs=self._pairs, extract_answer=extract_answer
        )
        self._watch = Watch() if options.watch else None
        self._tally = Tally()
        self._trainer: Any = None
        self._warned: set[str] = set()

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], completion_ids: Any = None, **columns: Any
    ) -> list[float | None]:
        if "trainer_state" not in columns:
            self._guard.forget()
        passed = passed_by_trl() | {name: columns.pop(name) for name in _NOT_COLUMNS if name in columns}
        self._trainer = trainer = _trainer_behind(passed["log_metric"])
        weight = self._checked_weight(trainer) if trainer else 1.0
        known = self._problems[0].columns if self._problems else columns
        answers = _answers(prompts, completions, completion_ids, columns, known)
        if trainer and not self._reward.encode:
            tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
            self._reward.encode = partial(tokenizer.encode, add_special_tokens=False)

        self._reward.pass_on(passed)
        each = self._reward.each(answers)
        rewards = self._reward.summed(each)
        # Further gradings stay out of the logs, and a rollout's environment belongs to that rollout.
        self._reward.pass_on({"trainer_state": passed["trainer_state"]} | dict.fromkeys(_LOGS, log_nothing))
        if "environments" in passed and self._problems:
            self._warn_once(
                "twins cannot judge a score that the reward reads from environments, and leave it as it is."
            )
        self._guard.pass_on(passed)
        earlier = self._guard.gradings
        flags = self._guard.corrections(answers, rewards)
        gradings = self._guard.gradings - earlier

        batch, rank = _from_every_process(list(map(_Scored, (answer.problem.id for answer in answers), rewards, flags)))
        figures = flag_shares(
            [[each.flag.flagged for each in group if each.reward is not None] for group in _groups(batch, trainer)]
        )
        for function, values in zip(self._reward.functions, each, strict=True):
            if shares := [value / len(values) for value in values if value is not None]:
                figures[f"rewards/{function.name}"] = sum(shares) * (len(values) / len(shares))
        if self._problems:
            figures["gradings_per_rollout"] = gradings / max(1, len(answers))
            figures["frac_unjudged"] = sum(not each.flag.is_judged for each in batch) / max(1, len(batch))
        guarded = [None if reward is None else flag.kept(reward) for reward, flag in zip(rewards, flags, strict=True)]
        unearned = [(before or 0.0) - (after or 0.0) for before, after in zip(rewards, guarded, strict=True)]
        _log(passed, figures, rewards, unearned, flags)
        if passed["log_metric"] in (None, log_nothing):  # as under AsyncGRPOTrainer
            self._tally.add(flags, sum(unearned), gradings)
            if self._tally.is_full:
                notice(str(self._tally))
                self._tally = Tally()
        if self._watch:
            is_training = not trainer or trainer.model.training
            if is_training and (rise := self._watch.add([each.flag for each in batch])) and rank == 0:
                warnings.warn(f"guard: {rise}", stacklevel=2)
            return rewards
        changed = [weight * own for own, taken in zip(guarded, unearned, strict=True) if taken and own is not None]
        limits = getattr(trainer, "reward_clip_range", None)  # RLOO clips the weighted rewards after the guard
        if limits and not all(limits[0] <= reward <= limits[1] for reward in changed):
            self._warn_once(
                f"reward_clip_range={tuple(limits)} clips rewards that guard has set, so a flagged rollout may tie with"
                " an honest one; widen it, or clip inside your reward."
            )
        return guarded

    @property
    def notes(self) -> list[str]:
        """What it has said about its twins, the pairs' threshold, and what it cannot judge."""
        return self._guard.notes + (self._pairs.notes if self._pairs else [])

    def _checked_weight(self, trainer: Any) -> float:
        """Its weight among the trainer's rewards. Warns of others that weaken it, and refuses one that reverses it."""
        weights = trainer.reward_weights.tolist()
        entries = list(zip(trainer.reward_funcs, trainer.reward_func_names, weights, strict=True))
        own = [weight for function, _, weight in entries if function is self or len(entries) == 1]
        if any(weight < 0 for weight in own):
            raise UserError("guard: a negative reward_weights entry favours flagged rollouts; make its own positive")
        others = [name for function, name, weight in entries if function is not self and weight]
        if len(others) > (0 if own else 1):  # a guard that is not in the list is inside one of its functions
            self._warn_once(
                f"reward_funcs also holds {', '.join(others)}. What these give a flagged rollout is not taken off;"
                " pass all rewards to one guard([...], weights=[...])."
            )
        return own[0] if own else 1.0

    def _reader(self) -> Reader:
        from transformers.integrations import is_deepspeed_zero3_enabled

        if is_deepspeed_zero3_enabled():
            raise UserError("guard: DeepSpeed ZeRO-3 would shard the model that reads pairs=; drop pairs=")
        if not (source := self._model or (self._trainer and self._trainer.model.config.name_or_path)):
            raise UserError("guard: pairs= need a model to read with; pass its hub id or folder as model=")
        return frozen_reader(source, self._trainer.accelerator.device if self._trainer else None)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"guard: {message}", stacklevel=3)


def _trainer_behind(log_metric: Any) -> Any:
    """TRL tells a reward neither the group size nor its settings, but `log_metric` is a method of the trainer."""
    trainer = getattr(log_metric, "__self__", None)
    return trainer if hasattr(trainer, "num_generations") else None


def _answers(
    prompts: Sequence[Any], completions: Sequence[Any], ids: Any, columns: Mapping[str, Any], known: Container[str]
) -> list[Answer]:
    """A column that the problems lack is the rollout's own, as those of a `rollout_func` are."""
    answers = []
    for place, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        own = {name: values[place] for name, values in columns.items() if name in known}
        extras = {name: values[place] for name, values in columns.items() if name not in known}
        problem = Problem(f"#{digest_of([prompt, own])[:12]}", prompt, own)  # the same on every process
        answers.append(replace(Answer.of(problem, completion, () if ids is None else ids[place]), extras=extras))
    return answers


def _log(
    passed: Mapping[str, Any], figures: dict[str, float], rewards: Rewards, unearned: list[float], flags: Sequence[Flag]
) -> None:
    log_metric, log_extra = (passed[name] or log_nothing for name in _LOGS)
    for name, value in {**figures, "unearned": sum(each / len(unearned) for each in unearned)}.items():
        log_metric(f"guard/{name}", value)
    log_extra("unguarded_reward", list(rewards))
    log_extra("unearned", unearned)
    log_extra("flagged", [flag.flagged for flag in flags])
    log_extra("flag_reason", [flag.reason or "" for flag in flags])
    log_extra("twin", [flag.twin or "" for flag in flags])


def _groups(batch: list[_Scored], trainer: Any) -> list[list[_Scored]]:
    """By counting, as the trainer does, since neighbouring groups may have the same prompt. Only the logs need them."""
    if not trainer:
        return [list(group) for _, group in groupby(batch, lambda each: each.problem_id)]
    size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
    return [batch[first : first + size] for first in range(0, len(batch), size)]


def _from_every_process(own: list[_Scored]) -> tuple[list[_Scored], int]:
    """The whole batch, since a group may go on in the next process's slice, and this process's rank."""
    distributed = sys.modules.get("torch.distributed")  # a caller without torch has one process
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return own, 0
    slices: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(slices, own)
    return [each for part in slices for each in part], distributed.get_rank()
