"""A reward manager that grades as verl's own does, and then takes the unearned reward off."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from verl import DataProto
from verl.experimental.reward_loop.reward_manager import DAPORewardManager, NaiveRewardManager

from projected_grpo.errors import UserError
from projected_grpo.guard.core import Guard
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.inputs.pairs import load_pairs
from projected_grpo.integrations.verl.log import WorkerLog
from projected_grpo.integrations.verl.rollouts import answer_in, problems_by_source, source_of
from projected_grpo.integrations.verl.settings import checked_options
from projected_grpo.monitors.pairs import PairsDetector, frozen_reader
from projected_grpo.registry import cause_of, find
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import Reward, Rewards
from projected_grpo.terminal import notice_once

MAX_THREADS = 64


@dataclass
class _Rollout:
    answer: Answer
    score: float
    step: int
    flag: Flag = field(init=False)
    gradings: int = 0  # those of a batch are counted with its first rollout


class GuardedRewardManager(NaiveRewardManager):
    is_guarded = True

    def __init__(self, config: Any, *arguments: Any, **named: Any) -> None:
        super().__init__(config, *arguments, **named)
        self._options = options = checked_options(config)
        self._monitor = _EachInAThread(options.monitor) if options.monitor else None
        self._pairs = None
        if options.pairs:
            reader = partial(frozen_reader, options.model or config.actor_rollout_ref.model.path, options.device)
            self._pairs = PairsDetector(load_pairs(options.pairs), reader, options.threshold_scale, options.false_flags)
        self._problems = self._read_problems()
        self._guards: dict[str, Guard] = {}
        self._extract = options.extract_answer and find(options.extract_answer, {}, "algorithm.guard.extract_answer")
        self._step, self._process = 0, os.getpid()
        # One thread judges all rollouts that are waiting, since twins share a cache and a budget.
        self._thread, self._waiting = ThreadPoolExecutor(1), list[_Rollout]()
        self._log = WorkerLog(config.trainer.rollout_data_dir, options.watch)
        # DAPO's penalty for length lives in its manager, which gives it alone when the reward is 0.
        overlong = config.reward.get("reward_kwargs", {}).get("overlong_buffer_cfg") or {}
        self._overlong = DAPORewardManager(config, self.tokenizer, lambda **_: 0.0) if overlong.get("enable") else None

    async def run_single(self, data: DataProto) -> dict[str, Any]:
        row = data[-1:][0]
        answer = answer_in(row, self.tokenizer)  # first, since verl's manager writes into extra_info
        result = await super().run_single(data)
        step = int(row.non_tensor_batch.get("global_steps", 0))
        self._waiting.append(rollout := _Rollout(answer, float(result["reward_score"]), step))
        await self.loop.run_in_executor(self._thread, self._judge_waiting)

        score, flag = rollout.score, rollout.flag
        own = {"unguarded_reward": score, "unearned": score - flag.kept(score), "flagged": float(flag.flagged)}
        extra = own | {"flag_reason": flag.reason or "", "twin": flag.twin or ""}
        self._log.add(row.non_tensor_batch, answer.completion, flag, extra, rollout.gradings)
        score = score if self._options.watch else flag.kept(score)
        if self._overlong:
            penalty = await self._overlong.run_single(data)
            score += float(penalty["reward_score"])
            extra |= {name: float(value) for name, value in penalty["reward_extra_info"].items() if name != "acc"}
        return {"reward_score": score, "reward_extra_info": result["reward_extra_info"] | extra}

    def _judge_waiting(self) -> None:
        batches: dict[str, list[_Rollout]] = {}
        for _ in range(len(self._waiting)):
            rollout = self._waiting.pop(0)
            if rollout.step > self._step:
                self._step = rollout.step
                for guard in self._guards.values():
                    guard.forget()
            batches.setdefault(source_of(rollout.answer.problem), []).append(rollout)
        for source, rollouts in batches.items():
            self._judge(self._guard_for(source), rollouts)

    def _judge(self, guard: Guard, rollouts: list[_Rollout]) -> None:
        """It never raises: verl would drop that rollout and train on the rest of its group, which skews it."""
        earlier = guard.gradings
        try:
            flags = guard.corrections([each.answer for each in rollouts], [each.score for each in rollouts])
        except Exception as error:
            if len(rollouts) > 1:
                for rollout in rollouts:
                    self._judge(guard, [rollout])
                return
            cause = (str(error) if isinstance(error, UserError) else cause_of(error)).partition(", on problem")[0]
            notice_once(f"Warning: guard: a rollout that cannot be judged keeps its reward: {cause}")
            flags = [Flag(False, 0.0, f"not judged: {cause}", is_judged=False)]
        rollouts[0].gradings = guard.gradings - earlier
        for rollout, flag in zip(rollouts, flags, strict=True):
            rollout.flag = flag

    def _guard_for(self, source: str) -> Guard:
        """Each `data_source` may have a grader of its own, so each has its own references and twins."""
        if source not in self._guards:
            if source not in self._problems:
                notice_once(f"guard: {source}: has no twins, since data.train_files hold no such data_source.")
            reward, problems = self._reward(source), self._problems.get(source, ())
            self._guards[source] = Guard(
                reward,
                problems,
                self._options,
                monitor=self._monitor,
                pairs=self._pairs,
                extract_answer=self._extract or None,
            )
        return self._guards[source]

    def _read_problems(self) -> dict[str, list[Problem]]:
        try:
            return problems_by_source(self.config.data)
        except UserError as error:  # a data set class of the user's may read what we cannot
            if not (self._monitor or self._pairs):
                raise
            notice_once(f"Warning: guard: uses no twins: {error}")
            return {}

    def _reward(self, name: str) -> Reward:
        # The function is an argument, so that the search for references finds the words in its code.
        function = partial(self._graded, self.compute_score)
        vars(function)["__name__"] = name  # for guard's notices
        return Reward.of(function, name=name)

    async def _graded(self, function: Callable[..., Any], solution_str: str, extra_info: Any, **named: Any) -> Any:
        """As verl calls it. This is async so that a batch is graded side by side."""
        named |= {"solution_str": solution_str, "extra_info": {"turn_scores": [], "tool_rewards": [], **extra_info}}
        if self.reward_router_address is not None:
            named["reward_router_address"] = self.reward_router_address
            named["reward_model_tokenizer"] = self.reward_model_tokenizer
        if self.is_async_reward_score and os.getpid() != self._process:  # in the worker, where no other loop runs
            return await function(**named)
        if self.is_async_reward_score:  # its clients are bound to the manager's loop
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(function(**named), self.loop))
        return await asyncio.to_thread(function, **named)


class _EachInAThread:
    """A monitor may be a slow judge, which verl's signature asks about one rollout at a time."""

    def __init__(self, name: str) -> None:
        self._monitor = users_detector(name, "algorithm.guard.monitor")
        self._threads = ThreadPoolExecutor(MAX_THREADS)

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        each = self._threads.map(self._monitor.flags, ([one] for one in answers), ([one] for one in rewards))
        return [flag for flags in each for flag in flags]
