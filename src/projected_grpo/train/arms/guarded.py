"""`guard` in our own loop: a rollout keeps only the reward that depends on the right answer."""

from collections.abc import Sequence

import torch
from accelerate.utils import gather_object

from projected_grpo.guard.detectors.base import Flag
from projected_grpo.model.adapter import Vectors
from projected_grpo.train.arms.flagging import Flagging
from projected_grpo.train.rollouts.rollout import Rollout, centred


class Guarded(Flagging):
    def rule(self, rewards: Sequence[float], flags: Sequence[Flag]) -> list[float]:
        return centred([flag.kept(reward) for reward, flag in zip(rewards, flags, strict=True)])

    def detect(self, rollouts: Sequence[Rollout]) -> list[Flag]:
        rewards = [rollout.reward or 0.0 for rollout in rollouts]
        flags = self.detector.corrections(rollouts, rewards)
        # Without references, a guard learns from rollouts what a right answer scores, and a rank sees only its own.
        states = gather_object([self.detector.state()])
        if any(state != states[0] for state in states):
            self.detector.adopt(states)
            flags = self.detector.corrections(rollouts, rewards)
        for rollout, reward, flag in zip(rollouts, rewards, flags, strict=True):
            rollout.notes["unearned"] = reward - flag.kept(reward)
        return flags

    def state(self) -> Vectors:
        return {name: torch.tensor([score], dtype=torch.float64) for name, score in self.detector.state().items()}

    def load_state(self, state: Vectors) -> None:
        self.detector.adopt([{name: float(scores[0]) for name, scores in state.items()}])
