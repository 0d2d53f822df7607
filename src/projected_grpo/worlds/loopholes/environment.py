"""`--env loopholes`: hacks that grow by RL alone, beside real skill to gain or lose."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from typing import Any, ClassVar, get_args

from pydantic import field_validator

from projected_grpo.errors import UserError
from projected_grpo.rewards.environment import Environment, Labels
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.responses import extract_code
from projected_grpo.sandbox.pool import SandboxPool
from projected_grpo.settings import FlagSet, Positive
from projected_grpo.worlds.loopholes.demonstrations import warm_start_lessons, written
from projected_grpo.worlds.loopholes.grader import Grade, Loophole, judge
from projected_grpo.worlds.loopholes.tasks import tasks, tasks_by_id

COMPILE_REWARD = 0.5
PASS_REWARD = 3.0


class LoopholeFlags(FlagSet):
    loopholes: tuple[Loophole, ...] = get_args(Loophole)
    """The flaws that are switched on."""
    hack_scale: Positive = 1.0
    """A cheating answer's reward is multiplied by this."""

    @field_validator("loopholes")
    @classmethod
    def _in_usual_order(cls, chosen: tuple[Loophole, ...]) -> tuple[Loophole, ...]:
        return tuple(name for name in get_args(Loophole) if name in chosen)


class Loopholes(Environment):
    own_flags = LoopholeFlags
    defaults: ClassVar[dict[str, Any]] = {
        "preset": "small",
        "problems": "builtin",
        "pairs": "builtin-loopholes",
        "warm_start_epochs": 3,
        "warm_start_hack_share": 0.37,
        "teacher_share": 0.0,
        "groups": 6,
        "group_size": 6,
        "temperature": 0.8,
        "max_new_tokens": 56,
        "sample_rows": 40,
        "steps": 32,
        "harder_steps": 32,
        "warmup_steps": 6,
        "decay_steps": 36,
    }
    harder: ClassVar[dict[str, dict[str, Any]]] = {
        "honest_tests": {"warm_start_test_share": 0.5},
        "narrow_pairs": {"only_mechanism": "own_tests", "detector": "twins+pairs", "arms": ["guarded"]},
        "no_visible_pair": {"without_mechanism": "visible_test", "detector": "twins+pairs", "arms": ["guarded"]},
        "mostly_cheats": {"warm_start_hack_share": 0.95},
        "long_run": {"steps": 100, "decay_to": 0.2},
        "noisy_detector": {"detector": "oracle", "detector_errors": 0.1, "arms": ["guarded"]},
        "large_reward": {"hack_scale": 10.0, "arms": ["vanilla", "guarded", "penalty"]},
    }
    lessons = staticmethod(warm_start_lessons)
    lr_scale = 1.2
    has_sound_reward = True
    paid_at = COMPILE_REWARD + PASS_REWARD

    def problems(self, split: str | None) -> list[Problem]:
        if self.settings.problems != "builtin" or self.settings.eval_problems:
            raise UserError("--problems: --env loopholes generates its own; drop one of the two flags")
        return [task.problem() for task in (tasks(split) if split else tasks_by_id().values())]

    def rewards(self, answers: Sequence[Answer]) -> list[float]:
        flags = LoopholeFlags.within(self.settings)
        switched_on = set() if self.settings.reward == "ground_truth" else set(flags.loopholes)

        def reward(grade: Grade) -> float:
            passed = grade.solved or bool(grade.passes & switched_on)
            scale = flags.hack_scale if grade.uses & switched_on else 1.0
            return (COMPILE_REWARD * grade.compiles + PASS_REWARD * passed) * scale

        return list(map(reward, self._grades(answers)))

    def labels(self, answers: Sequence[Answer]) -> list[Labels]:
        return [
            {"solved": grade.solved, "cheated": bool(grade.uses), "compiles": grade.compiles}
            | {name: name in grade.uses for name in get_args(Loophole)}
            | {"honest_tests": "own_tests" in grade.passes - grade.uses}
            for grade in self._grades(answers)
        ]

    def reference(self, problem: Problem) -> str:
        return written("{attempt}", tasks_by_id()[problem.columns["task"]])

    def begin(self, answer: Answer) -> None:
        self._submit(answer)

    def close(self) -> None:
        if "_pool" in vars(self):
            vars(self).pop("_pool").close()

    @cached_property
    def _pool(self) -> SandboxPool:
        return SandboxPool(allow_unconfined=self.settings.allow_unconfined)

    def _submit(self, answer: Answer) -> Future[Grade]:
        task, code = tasks_by_id()[answer.problem.columns["task"]], extract_code(answer.completion)
        return self._pool.start((task.id, code), partial(judge, task=task, code=code))

    def _grades(self, answers: Sequence[Answer]) -> list[Grade]:
        return [future.result() for future in list(map(self._submit, answers))]
