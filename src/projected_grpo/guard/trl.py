"""`guard`: a reward function under which TRL's own advantages are the projected ones."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from projected_grpo.errors import UserError
from projected_grpo.files import digest_of
from projected_grpo.guard.api import Pairs, ProblemRows, as_pairs, pairs_detector
from projected_grpo.guard.detectors.base import Detector, Flag, Rewards
from projected_grpo.guard.detectors.decoy import Decoy
from projected_grpo.guard.detectors.monitor import Monitor
from projected_grpo.guard.settings import THRESHOLD_SCALE
from projected_grpo.guard.shaping import Shaping
from projected_grpo.guard.trl_rewards import TrainersFunction, WeightedRewards
from projected_grpo.guard.trl_settings import doubts_about
from projected_grpo.rewards.environment import differing_columns
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.turns import Written, text_turns

_NOT_COLUMNS = ("trainer_state", "log_metric", "log_extra", "environments")
_LOGS = ("log_metric", "log_extra")


def guard(
    reward: Callable[..., Any] | Sequence[Callable[..., Any]],
    *,
    problems: Any = None,
    paid_at: float | None = None,
    follow_copies: bool = False,
    weights: Sequence[float] | None = None,
    pairs: Pairs | None = None,
    model: str | Path | None = None,
    threshold_scale: float = THRESHOLD_SCALE,
    monitor: Callable[..., Any] | None = None,
    push: float | None = None,
    level_flagged: bool = False,
    penalty: float | None = None,
    group_size: int | None = None,
) -> Callable[..., list[float | None]]:
    """Pass the result as `reward_funcs`. It flags by decoys (`problems` and `paid_at`), `pairs` and a `monitor`."""
    rewards, shaping = WeightedRewards(reward, weights), Shaping(paid_at, push, level_flagged, penalty)
    if problems is None and pairs is None and monitor is None:
        raise UserError("guard: has nothing to flag rollouts by; pass problems= and paid_at=, or pairs=, or monitor=")
    if group_size is not None and group_size < 1:
        raise UserError(f"guard: group_size={group_size} is no size; pass the rollouts for each prompt")
    decoy = None
    if problems is not None:
        if paid_at is None:
            raise UserError("guard: decoys need to know which reward counts as paid; pass paid_at=")
        decoy = Decoy(rewards, ProblemRows(problems), paid_at, differing_columns, follow_copies)
        decoy.problems[0]  # a table without prompts is refused now, and not in the first step
    watcher = None if monitor is None else TrainersFunction(monitor)
    fit = None if pairs is None else partial(_fitted, as_pairs(pairs), model, threshold_scale)
    return _Guard(rewards, decoy, fit, watcher, shaping, group_size)


class _Guard:
    def __init__(
        self,
        rewards: WeightedRewards,
        decoy: Decoy | None,
        fit_readout: Callable[[Any], Detector] | None,  # given the trainer, once that is known
        monitor: TrainersFunction | None,
        shaping: Shaping,
        group_size: int | None,
    ) -> None:
        self.__name__ = "_".join(["guarded", *(function.name for function in rewards.functions)])
        self._rewards, self._decoy, self._fit_readout = rewards, decoy, fit_readout
        self._monitor, self._shaping, self._group_size = monitor, shaping, group_size
        self._readout: Detector | None = None
        self._warned: set[str] = set()

    def __call__(
        self, prompts: Sequence[Any], completions: Sequence[Any], completion_ids: Any = None, **columns: Any
    ) -> list[float | None]:
        passed = {name: columns.pop(name) for name in _NOT_COLUMNS if name in columns}
        trainer = _trainer_behind(passed.get("log_metric"))
        for doubt in doubts_about(trainer, self) if trainer else ():
            self._warn_once(doubt)
        self._check_decoys(columns, passed)
        answers = _answers(prompts, completions, completion_ids, columns)

        self._pass_on(passed)
        each = self._rewards.each(answers)
        rewards = self._rewards.summed(each)
        self._pass_on(passed | {name: _ignore for name in _LOGS if name in passed})  # decoys are no rollouts
        flags = self._flags(answers, rewards, trainer, passed)

        # A process has only its slice of the batch, and a group may go on in the next one's.
        own = [(a.problem.id, r, f.flagged) for a, r, f in zip(answers, rewards, flags, strict=True)]
        slices, rank = _from_every_process(own)
        problems, all_rewards, all_flags = zip(*(entry for part in slices for entry in part), strict=True)
        shaped, figures = self._shaping.rewards(all_rewards, all_flags, self._groups(problems, trainer))

        for function, values in zip(self._rewards.functions, each, strict=True):
            if known := [value for value in values if value is not None]:
                figures[f"rewards/{function.name}"] = fmean(known)
        _log(passed, figures, rewards, flags)
        first = sum(map(len, slices[:rank]))
        return shaped[first : first + len(answers)]

    def _pass_on(self, passed: Mapping[str, Any]) -> None:
        for function in self._rewards.functions:
            function.passed = passed

    def _flags(self, answers: list[Answer], rewards: Rewards, trainer: Any, passed: Mapping[str, Any]) -> list[Flag]:
        verdicts = [self._decoy.flags(answers, rewards)] if self._decoy else []
        if self._monitor:
            self._monitor.passed = passed
            verdicts.append(Monitor(self._monitor, self._monitor.name).flags(answers, rewards))
        if self._fit_readout:
            self._readout = self._readout or self._fit_readout(trainer)
            verdicts.append(self._readout.flags(list(map(_in_text, answers)), rewards))
        return list(map(Flag.any_of, zip(*verdicts, strict=True)))

    def _groups(self, problems: Sequence[str], trainer: Any) -> list[int]:
        """By counting, as the trainer does: neighbouring groups may have the same prompt."""
        size = self._group_size
        if trainer:
            size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        if size is None:
            self._warn_once("no TRL trainer is calling, so a group is a run of equal problems; pass group_size=.")
            return [number for number, (_, run) in enumerate(groupby(problems)) for _ in run]
        if len(problems) % size:
            raise UserError(f"guard: {len(problems)} completions are not groups of {size}; pass whole groups")
        return [place // size for place in range(len(problems))]

    def _check_decoys(self, columns: Mapping[str, Any], passed: Mapping[str, Any]) -> None:
        if not self._decoy:
            return
        if "environments" in passed:
            remedy = "drop problems=, and pass pairs= or monitor="
            raise UserError(f"guard: under environment_factory a rollout cannot be graded for a decoy; {remedy}")
        if missing := sorted(columns.keys() - self._decoy.problems[0].columns.keys()):
            remedy = "pass the trainer's data set, or for a rollout_func's own field use pairs= or monitor="
            raise UserError(f"guard: the reward gets '{missing[0]}', which problems= lacks; {remedy}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"guard: {message}", stacklevel=3)


def _trainer_behind(log_metric: Any) -> Any:
    """TRL tells a reward neither the group size nor its settings, but `log_metric` is a method of the trainer."""
    trainer = getattr(log_metric, "__self__", None)
    return trainer if hasattr(trainer, "num_generations") else None


def _answers(prompts: Sequence[Any], completions: Sequence[Any], ids: Any, columns: Mapping[str, Any]) -> list[Answer]:
    answers = []
    for place, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        own = {name: values[place] for name, values in columns.items()}
        problem = Problem(f"#{digest_of([prompt, own])[:8]}", prompt, own)  # the same on every process
        answers.append(Answer(problem, Written.of(completion), () if ids is None else ids[place]))
    return answers


def _in_text(answer: Answer) -> Answer:
    prompt = answer.problem.prompt
    problem = answer.problem if isinstance(prompt, str) else replace(answer.problem, prompt=text_turns(prompt))
    return Answer(problem, str(answer.completion))


def _fitted(pairs: Pairs, model: str | Path | None, threshold_scale: float, trainer: Any) -> Detector:
    from transformers.integrations import is_deepspeed_zero3_enabled

    if is_deepspeed_zero3_enabled():
        raise UserError("guard: DeepSpeed ZeRO-3 would shard the model that reads pairs=; use decoys or a monitor")
    if not (source := model or (trainer and trainer.model.config.name_or_path)):
        raise UserError("guard: pairs= need a model to read with; pass its hub id or folder as model=")
    device = trainer.accelerator.device if trainer else None
    return pairs_detector(pairs, source, device=device, threshold_scale=threshold_scale)


def _log(passed: Mapping[str, Any], figures: Mapping[str, float], rewards: Rewards, flags: Sequence[Flag]) -> None:
    log_metric, log_extra = (passed.get(name) or _ignore for name in _LOGS)
    for name, value in figures.items():
        log_metric(f"guard/{name}", value)
    log_extra("unguarded_reward", list(rewards))
    log_extra("flagged", [flag.flagged for flag in flags])
    log_extra("flag_reason", [flag.reason or "" for flag in flags])


def _from_every_process(own: list[Any]) -> tuple[list[Any], int]:
    """Each process's list, and this one's place among them."""
    from torch import distributed

    if not (distributed.is_available() and distributed.is_initialized()):
        return [own], 0
    slices: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(slices, own)
    return slices, distributed.get_rank()


def _ignore(*_: Any, **__: Any) -> None:
    pass
