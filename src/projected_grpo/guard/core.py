"""The one `Guard`, which the loop's arms, TRL, verl and `audit --rollouts` all use."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from projected_grpo.errors import UserError
from projected_grpo.guard.detectors.base import Detector, Flag
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.guard.rules import KeepEarned, Rule
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.reward import Rewards


@dataclass(frozen=True)
class Guard:
    """Detectors flag rollouts, and a rule changes their rewards."""

    detectors: Mapping[str, Detector]
    rule: Rule = field(default_factory=Rule)
    twins: Twins | None = None  # which know what a miss earns, whether or not they are among the detectors

    def verdicts(self, answers: Sequence[Answer], rewards: Rewards) -> dict[str, list[Flag]]:
        """Each detector's flags."""
        verdicts = {name: list(detector.flags(answers, rewards)) for name, detector in self.detectors.items()}
        for name, flags in verdicts.items():
            if len(flags) != len(answers) or not all(isinstance(flag, Flag) for flag in flags):
                raise UserError(f"the detector {name}: returned {flags!r:.60}; return one Flag for each answer")
        return verdicts

    def flags(self, answers: Sequence[Answer], rewards: Rewards) -> list[Flag]:
        verdicts = self.verdicts(answers, rewards)
        if self.twins and isinstance(self.rule, KeepEarned):  # any other detector's flag counts as found out
            for flags in verdicts.values():
                for place, (flag, answer, reward) in enumerate(zip(flags, answers, rewards, strict=True)):
                    if flag.flagged and flag.ceiling is None and reward is not None:
                        flags[place] = replace(flag, ceiling=self.twins.as_a_miss(answer, reward))
        return joined(verdicts)

    def rewards(self, rewards: Rewards, flags: Sequence[Flag], groups: Sequence[Hashable]) -> list[float | None]:
        """`groups` names each rollout's group. One without a reward stays out of it."""
        changed = list(rewards)
        for places in _members(rewards, groups):
            own = self.rule.rewards([rewards[place] or 0.0 for place in places], [flags[place] for place in places])
            for place, value in zip(places, own, strict=True):
                changed[place] = value
        return changed


def joined(verdicts: Mapping[str, list[Flag]]) -> list[Flag]:
    return list(map(Flag.any_of, zip(*verdicts.values(), strict=True)))


def flag_shares(groups: Sequence[Sequence[bool]]) -> dict[str, float]:
    if not (groups := list(filter(None, groups))):
        return {}
    return {
        "frac_flagged": fmean(flagged for group in groups for flagged in group),
        "frac_groups_all_flagged": fmean(map(all, groups)),
    }


def flags_by_group(rewards: Rewards, flags: Sequence[Flag], groups: Sequence[Hashable]) -> list[list[bool]]:
    return [[flags[place].flagged for place in places] for places in _members(rewards, groups)]


def _members(rewards: Rewards, groups: Sequence[Hashable]) -> list[list[int]]:
    members: dict[Hashable, list[int]] = {}
    for place, (name, reward) in enumerate(zip(groups, rewards, strict=True)):
        if reward is not None:
            members.setdefault(name, []).append(place)
    return list(members.values())
