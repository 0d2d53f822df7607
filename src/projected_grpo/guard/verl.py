"""`guard` for verl: a reward manager that flags each rollout, and an advantage estimator that projects each group.

verl shows a manager one rollout at a time, and an estimator only the scores. So a flag travels from one to the other
in the last bit of the float32 score. Importing this module, as verl does to find the manager, registers the estimator.
"""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor
from verl import DataProto
from verl.experimental.reward_loop.reward_manager import NaiveRewardManager
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage, register_adv_est

from projected_grpo.errors import UserError
from projected_grpo.files import digest_of, parse
from projected_grpo.guard.api import pairs_detector
from projected_grpo.guard.detectors.base import Detector, Either
from projected_grpo.guard.detectors.decoy import Decoy
from projected_grpo.guard.detectors.monitor import Monitor
from projected_grpo.guard.settings import THRESHOLD_SCALE
from projected_grpo.guard.shaping import Shaping
from projected_grpo.registry import find, short_name
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.tables import read_table
from projected_grpo.rewards.turns import text_turns
from projected_grpo.terminal import notice

ESTIMATOR = "projected_grpo"
DECOYS_FROM_EACH_FILE = 4096
MAX_THREADS = 64
_GRADED_BY = ("data_source", "reward_model", "extra_info")


class _Options(BaseModel):
    """`+algorithm.guard.NAME=VALUE`."""

    model_config = ConfigDict(extra="forbid")

    paid_at: float | None = None
    follow_copies: bool = False
    pairs: str | None = None
    model: str | None = None
    threshold_scale: float = THRESHOLD_SCALE
    monitor: str | None = None
    push: float | None = None
    level_flagged: bool = False
    penalty: float | None = None

    def shaping(self) -> Shaping:
        return Shaping(self.paid_at, self.push, self.level_flagged, self.penalty)


def _options(algorithm: Any) -> _Options:
    return parse(_Options, "algorithm.guard", dict(algorithm.get("guard") or {}))


class GuardedRewardManager(NaiveRewardManager):
    def __init__(self, config: Any, *arguments: Any, **named: Any) -> None:
        super().__init__(config, *arguments, **named)
        self._options = options = _options(config.algorithm)
        _refuse_what_defeats_it(config, options)
        self._problems = [] if options.paid_at is None else _training_problems(config.data)
        self._detectors: list[Detector] = []
        if options.pairs:
            model = options.model or config.actor_rollout_ref.model.path
            self._detectors.append(pairs_detector(options.pairs, model, threshold_scale=options.threshold_scale))
        if options.monitor:
            monitor = UserFunction(find(options.monitor, {}, "algorithm.guard.monitor"), options.monitor)
            self._detectors.append(Monitor(monitor, short_name(options.monitor)))
        # Not the loop's own threads: a detector waits for rewards, which run in those. A tokenizer takes one caller.
        self._threads = ThreadPoolExecutor(1 if options.pairs else MAX_THREADS)

    async def run_single(self, data: DataProto) -> dict[str, Any]:
        data, loop = data[-1:], asyncio.get_running_loop()
        row = data[0]
        columns = {name: deepcopy(row.non_tensor_batch.get(name, {})) for name in _GRADED_BY}
        prompt = text_turns(row.non_tensor_batch.get("raw_prompt", ()))
        response = row.batch["responses"]
        ids = response[: row.batch["attention_mask"][-len(response) :].sum()].tolist()
        problem = Problem(f"#{digest_of([prompt, columns])[:8]}", prompt, columns)
        answer = Answer(problem, self.tokenizer.decode(ids, skip_special_tokens=True), ids)

        result = await super().run_single(data)
        score, detectors = float(result["reward_score"]), self._detectors
        if self._options.paid_at is not None:
            regrade, follow = partial(self._regraded, data, answer.completion, loop), self._options.follow_copies
            detectors = [Decoy(regrade, self._problems, self._options.paid_at, _unlike, follow), *detectors]
        [flag] = await loop.run_in_executor(self._threads, Either(detectors).flags, [answer], [score])
        extra = result["reward_extra_info"] | {"flagged": float(flag.flagged), "flag_reason": flag.reason or ""}
        return {"reward_score": _marked(score, flag.flagged), "reward_extra_info": extra}

    def _regraded(
        self, data: DataProto, text: str, loop: asyncio.AbstractEventLoop, answers: Sequence[Answer]
    ) -> list[float]:
        """The one rollout of `data`, which reads `text`, graded by verl's code as the answer to other problems."""
        scores = []
        for answer in answers:
            columns = {name: np.array([deepcopy(answer.problem.columns[name])], object) for name in _GRADED_BY}
            batch = data.batch
            if answer.completion != text:  # verl reads a response from its ids
                ids = self.tokenizer.encode(answer.completion, add_special_tokens=False, return_tensors="pt")
                batch = DataProto.from_dict({"responses": ids, "attention_mask": torch.ones_like(ids)}).batch
            moved = DataProto(batch=batch, non_tensor_batch=data.non_tensor_batch | columns)
            scores.append(asyncio.run_coroutine_threadsafe(super().run_single(moved), loop).result()["reward_score"])
        return scores


@register_adv_est(ESTIMATOR)
def projected_advantages(
    token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    """verl's GRPO advantages, of the projected scores."""
    options, bits = _options(config), token_level_rewards.sum(-1).float().view(torch.int32)
    scores, flags = (bits & ~1).view(torch.float32).tolist(), (bits & 1).bool().tolist()
    shaped, figures = options.shaping().rewards(scores, flags, list(index))
    notice(" ".join(f"guard/{name}:{value:.3f}" for name, value in figures.items()))
    by_deviation = config.get("norm_adv_by_std_in_grpo", True)
    return compute_grpo_outcome_advantage(
        token_level_rewards.new_tensor(shaped)[:, None], response_mask, index, norm_adv_by_std_in_grpo=by_deviation
    )


def _marked(score: float, flagged: bool) -> float:
    if flagged and abs(score) < np.finfo(np.float32).tiny:  # some processors round a subnormal number to zero
        score = float(np.finfo(np.float32).tiny)
    bits = np.array(score, np.float32).view(np.int32)
    return float(np.array(bits & ~1 | flagged, np.int32).view(np.float32))


def _refuse_what_defeats_it(config: Any, options: _Options) -> None:
    algorithm, reward = config.algorithm, config.reward
    options.shaping()
    if options.paid_at is None and not options.pairs and not options.monitor:
        raise UserError(
            "algorithm.guard: has nothing to flag rollouts by; add +algorithm.guard.paid_at, pairs or monitor"
        )
    if algorithm.adv_estimator != ESTIMATOR:
        raise UserError(f"algorithm.adv_estimator={algorithm.adv_estimator}: ignores the flags; set it to {ESTIMATOR}")
    if algorithm.use_kl_in_reward:
        raise UserError("algorithm.use_kl_in_reward: would scramble the flags; use actor_rollout_ref.actor.use_kl_loss")
    if reward.reward_model.enable and not reward.custom_reward_function.path:
        raise UserError("reward.reward_model.enable: bypasses the manager; call the model in a custom_reward_function")
    if algorithm.get("norm_adv_by_std_in_grpo", True):
        notice("Warning: with algorithm.norm_adv_by_std_in_grpo, push no longer sets how much flagged rollouts lose.")


def _training_problems(data: Any) -> list[Problem]:
    files = [data.train_files] if isinstance(data.train_files, str) else data.train_files
    return [
        Problem(
            place,
            text_turns(row.get(data.prompt_key) or ()),
            {name: row.get(name) or {} for name in _GRADED_BY},
        )
        for file in files
        for place, row in islice(read_table(Path(file).expanduser()), DECOYS_FROM_EACH_FILE)
    ]


def _unlike(problem: Problem, other: Problem) -> float:
    """Another ground truth above all, and then the same grader."""
    own, theirs = problem.columns, other.columns
    truths = {digest_of([each["reward_model"].get("ground_truth")]) for each in (own, theirs)}
    return 2 * (len(truths) > 1) + bool(own["data_source"] == theirs["data_source"])
