"""`+algorithm.guard`, and the settings of verl's that weaken or defeat it."""

from collections.abc import Iterator
from typing import Any

from verl.trainer.ppo.checkpoint_callback import CheckpointCallback
from verl.trainer.ppo.reward import resolve_reward_manager_cls

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.guard.settings import GuardOptions
from projected_grpo.terminal import notice


class VerlOptions(GuardOptions):
    pairs: str | None = None
    model: str | None = None
    device: str = "cpu"  # of that model. Ray leaves GPUs visible to reward workers, and each would take the first.
    monitor: str | None = None
    extract_answer: str | None = None


class CheckSettings(CheckpointCallback):
    """For `trainer.checkpoint_callback_class`, which verl builds before it loads a model, unlike the manager."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        if not getattr(resolve_reward_manager_cls(config), "is_guarded", False):
            raise UserError("reward.reward_manager: nothing would be guarded; name GuardedRewardManager there")
        checked_options(config)


def checked_options(config: Any) -> VerlOptions:
    options = parse(VerlOptions, "algorithm.guard", dict(config.algorithm.get("guard") or {}))
    if config.reward.reward_model.enable and not config.reward.custom_reward_function.path:
        raise UserError("reward.reward_model.enable: bypasses the manager; call the model in a custom_reward_function")
    if config.algorithm.adv_estimator == "gdpo" and not options.watch:
        raise UserError(
            "algorithm.adv_estimator=gdpo: reads each part of the reward unguarded; choose another, as grpo"
        )
    for warning in _warnings(config, options):
        notice(f"Warning: guard: {warning}")
    return options


def _warnings(config: Any, options: VerlOptions) -> Iterator[str]:
    algorithm, rollout = config.algorithm, config.actor_rollout_ref.rollout
    filtering = algorithm.get("filter_groups") or {}
    if filtering.get("enable") and filtering.get("metric") != "reward" and not options.watch:
        yield (
            f"algorithm.filter_groups.metric={filtering.get('metric')} is read before the guard acts, so a group"
            " in which cheats tie with right answers is dropped; set it to reward."
        )
    if rollout.agent.agent_loop_config_path:
        yield "an agent loop that sets its own reward_score skips the manager, and is not guarded; leave it None."
    if options.pairs and config.reward.num_workers > 1:
        yield (
            f"each of reward.num_workers={config.reward.num_workers} loads its own model for pairs, on"
            f" {options.device}; use fewer workers, or a small +algorithm.guard.model."
        )
