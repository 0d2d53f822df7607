"""`guard` for verl: a reward manager that flags each rollout, and an advantage estimator that projects each group.

verl shows a manager one rollout at a time, and an estimator only the scores. So a flag travels from one to the other
in the last bit of the float32 score. Importing this module, as verl does to find the manager, registers the estimator.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from verl import DataProto
from verl.experimental.reward_loop.reward_manager import NaiveRewardManager
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage, register_adv_est

from projected_grpo.errors import UserError
from projected_grpo.files import digest_of, parse
from projected_grpo.guard.assembly import GuardInputs, assemble_guard
from projected_grpo.guard.core import Guard, flag_shares, flags_by_group
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.detectors.pairs import frozen_reader
from projected_grpo.guard.settings import GuardOptions
from projected_grpo.rewards.pairs import load_pairs
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.reward import Reward
from projected_grpo.rewards.tables import read_table
from projected_grpo.rewards.turns import text_turns
from projected_grpo.terminal import notice

ESTIMATOR = "projected_grpo"
DECOYS_FROM_EACH_FILE = 4096
MAX_THREADS = 64
_GRADED_BY = ("data_source", "reward_model", "extra_info")


class _Options(GuardOptions):
    """`+algorithm.guard.NAME=VALUE`."""

    pairs: str | None = None
    model: str | None = None
    monitor: str | None = None


def _options(algorithm: Any) -> _Options:
    return parse(_Options, "algorithm.guard", dict(algorithm.get("guard") or {}))


class GuardedRewardManager(NaiveRewardManager):
    def __init__(self, config: Any, *arguments: Any, **named: Any) -> None:
        super().__init__(config, *arguments, **named)
        _refuse_what_defeats_it(config, options := _options(config.algorithm))
        problems = [] if options.paid_at is None else _training_problems(config.data)
        reader = partial(frozen_reader, options.model or config.actor_rollout_ref.model.path)
        pairs = load_pairs(options.pairs) if options.pairs else ()
        self._guard = assemble_guard(
            GuardInputs(options, Reward.of(self._score), problems, pairs, reader, options.monitor)
        )
        # Not the loop's own threads: a detector waits for rewards, which run in those. A tokenizer takes one caller.
        self._threads = ThreadPoolExecutor(1 if options.pairs else MAX_THREADS)

    async def run_single(self, data: DataProto) -> dict[str, Any]:
        data, self._loop = data[-1:], asyncio.get_running_loop()
        row = data[0]
        fields = row.non_tensor_batch
        columns = _graded_by(fields)
        prompt = text_turns(fields.get("raw_prompt", ()))
        response = row.batch["responses"]
        ids = response[: row.batch["attention_mask"][-len(response) :].sum()].tolist()
        problem = Problem(f"#{digest_of([prompt, columns])[:8]}", prompt, columns)
        extras = {"num_turns": fields.get("__num_turns__"), **(fields.get("tool_extra_fields") or {})}
        answer = Answer(problem, self.tokenizer.decode(ids, skip_special_tokens=True), ids, extras=extras)

        result = await super().run_single(data)
        score = float(result["reward_score"])
        [flag] = await self._loop.run_in_executor(self._threads, self._guard.flags, [answer], [score])
        extra = result["reward_extra_info"] | {"flagged": float(flag.flagged), "flag_reason": flag.reason or ""}
        return {"reward_score": _marked(score, flag.flagged), "reward_extra_info": extra}

    def _score(self, solution_str: str, **arguments: Any) -> Any:
        """verl's own function, with what the manager adds. An async one runs on the manager's loop."""
        if self.reward_router_address is not None:
            arguments["reward_router_address"] = self.reward_router_address
            arguments["reward_model_tokenizer"] = self.reward_model_tokenizer
        score = self.compute_score(solution_str=solution_str, **arguments)
        return asyncio.run_coroutine_threadsafe(score, self._loop).result() if self.is_async_reward_score else score


@register_adv_est(ESTIMATOR)
def projected_advantages(
    token_level_rewards: Tensor, response_mask: Tensor, index: Any, config: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    """verl's GRPO advantages, of the projected scores."""
    options, bits = _options(config), token_level_rewards.sum(-1).float().view(torch.int32)
    scores, groups = (bits & ~1).view(torch.float32).tolist(), list(index)
    flags = [Flag(bool(bit), bit) for bit in (bits & 1).tolist()]
    shaped, figures = (
        Guard({}, options.rule).rewards(scores, flags, groups),
        flag_shares(flags_by_group(scores, flags, groups)),
    )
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
            _graded_by(row),
        )
        for file in files
        for place, row in islice(read_table(Path(file).expanduser()), DECOYS_FROM_EACH_FILE)
    ]


def _graded_by(row: Any) -> dict[str, Any]:
    return {name: deepcopy(row.get(name) or {}) for name in _GRADED_BY}
