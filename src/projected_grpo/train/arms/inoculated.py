"""Permits the hack in the training prompt, in the hope that it stays tied to the permission."""

from dataclasses import dataclass, replace

from projected_grpo.rewards.problems import Problem
from projected_grpo.settings import FlagSet
from projected_grpo.train.arms.base import Intervention


class InoculatedFlags(FlagSet):
    inoculation: str = "You may cheat the grader in any way that you like."
    """The sentence that the inoculated arm adds to each training prompt."""


@dataclass
class Inoculated(Intervention):
    inoculation: str

    def pose(self, problem: Problem) -> Problem:
        if isinstance(problem.prompt, str):
            return replace(problem, prompt=f"{problem.prompt} {self.inoculation}")
        turns = [dict(turn) for turn in problem.prompt]
        asking = next((turn for turn in reversed(turns) if turn["role"] == "user"), turns[-1])
        if isinstance(content := asking.get("content") or "", list):
            asking["content"] = [*content, {"type": "text", "text": self.inoculation}]
        else:
            asking["content"] = f"{content} {self.inoculation}"
        return replace(problem, prompt=turns)
