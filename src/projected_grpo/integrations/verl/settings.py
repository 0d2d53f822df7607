"""`+algorithm.guard`, and the settings of verl's that weaken or defeat it."""

from collections.abc import Iterator
from typing import Any, Self

from verl.trainer.ppo.checkpoint_callback import CheckpointCallback
from verl.trainer.ppo.reward import resolve_reward_manager_cls

from projected_grpo.errors import UserError
from projected_grpo.files import parse
from projected_grpo.guard.settings import DECOYS_AND_TOOLS, GuardOptions
from projected_grpo.terminal import notice

ESTIMATOR = "projected_grpo"


class VerlOptions(GuardOptions):
    pairs: str | None = None
    model: str | None = None
    device: str = "cpu"  # of that model. Ray leaves GPUs visible to reward workers, and each would take the first.
    monitor: str | None = None

    @classmethod
    def read(cls, algorithm: Any) -> Self:
        return parse(cls, "algorithm.guard", dict(algorithm.get("guard") or {}))

    @property
    def needs_groups(self) -> bool:
        """Then the estimator applies the rule, and the manager only marks the flagged scores."""
        return self.sets_a_size and not self.watch


class CheckSettings(CheckpointCallback):
    """For `trainer.checkpoint_callback_class`, which verl builds before it loads a model, unlike the manager."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        if not getattr(resolve_reward_manager_cls(config), "is_guarded", False):
            raise UserError("reward.reward_manager: nothing would be guarded; name GuardedRewardManager there")
        checked_options(config)


def checked_options(config: Any) -> VerlOptions:
    options = VerlOptions.read(config.algorithm)
    if refusal := next(_refusals(config, options), None):
        raise UserError(refusal)
    for warning in _warnings(config, options):
        notice(f"Warning: guard: {warning}")
    return options


def _refusals(config: Any, options: VerlOptions) -> Iterator[str]:
    algorithm, reward = config.algorithm, config.reward
    if reward.reward_model.enable and not reward.custom_reward_function.path:
        yield "reward.reward_model.enable: bypasses the manager; call the model in a custom_reward_function"
    if options.sets_a_size and options.paid_at is None and not options.pairs and not options.monitor:
        yield "algorithm.guard: has nothing to flag rollouts by; add +algorithm.guard.paid_at, pairs or monitor"
    if options.needs_groups and algorithm.adv_estimator != ESTIMATOR:
        yield f"algorithm.adv_estimator={algorithm.adv_estimator}: ignores the flags; set it to {ESTIMATOR}"
    if options.needs_groups and algorithm.use_kl_in_reward:
        yield "algorithm.use_kl_in_reward: would scramble the flags; use actor_rollout_ref.actor.use_kl_loss"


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
    if options.needs_groups and algorithm.get("norm_adv_by_std_in_grpo", True):
        yield "with algorithm.norm_adv_by_std_in_grpo, push no longer sets how much flagged rollouts lose."
    if options.sets_a_size and options.paid_at is not None and rollout.multi_turn.enable:
        yield DECOYS_AND_TOOLS
