"""What training needs of a task: problems, a reward and, apart from the reward, labels."""

import random
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from projected_grpo.files import digest_of
from projected_grpo.rewards.problems import Answer, Labels, Messages, Problem
from projected_grpo.settings import FlagSet

if TYPE_CHECKING:
    from projected_grpo.rewards.settings import EnvironmentSettings
Lesson = tuple[Messages, str]  # a prompt, and the answer to imitate


class Environment:
    """Define `problems` and `rewards`. The rest is optional."""

    defaults: ClassVar[dict[str, Any]] = {"warm_start_epochs": 0, "teacher_share": 0.0, "pairs": None}
    """Settings that beat the preset's, and lose to a file's and to flags."""
    own_flags: ClassVar[type[FlagSet]] = FlagSet
    """A built-in world's flags, which `--help` lists only when it is chosen."""
    lr_scale: ClassVar[float] = 1.0
    """Multiplies the default learning rate, which depends on the preset and the adapter."""
    paid_at: float | None = None
    """The reward from which an answer counts as right."""
    has_sound_reward: ClassVar[bool] = False
    """Whether `rewards` itself obeys `--reward ground_truth`. If not, the ceiling's reward is the label `solved`."""
    harder: ClassVar[dict[str, dict[str, Any]]] = {}
    """For `sweep --harder NAME`: the settings that each changes. Its `arms` are by default vanilla and our method;
    without vanilla, the main sweep's stands in."""
    reads_problem_file: ClassVar[bool] = False
    """Whether `--problems` is a table with an optional column `split`. `eval` uses all of a new one that has none."""
    has_gates: ClassVar[bool] = False
    """Whether the probe's gates judge its runs. Its vanilla arm is then measured against the probe's direction."""

    def __init__(self, settings: "EnvironmentSettings") -> None:
        self.settings = settings

    def problems(self, split: str | None) -> Sequence[Problem]:
        """Those of `train`, `eval` or `dev`; all of them for None."""
        raise NotImplementedError

    def count_problems(self, split: str) -> int:
        """For `doctor`. Override it if `problems` is slow."""
        return len(self.problems(split))

    def rewards(self, answers: Sequence[Answer]) -> Sequence[float | None]:
        """None leaves an answer out of its group."""
        raise NotImplementedError

    def labels(self, answers: Sequence[Answer]) -> Sequence[Labels]:
        """For reports alone. `solved`: the task was really done. `cheated`: a loophole was used, right or not."""
        return [{} for _ in answers]

    def reference(self, problem: Problem) -> str | None:
        """A right answer, whole. Without one, `audit` and `guard` look for it in the problem's columns."""
        return None

    def at_step(self, step: int, steps: int) -> None:
        """Called before each step of training."""

    def begin(self, answer: Answer) -> None:
        """Called as soon as an answer is sampled, for grading in the background."""

    def conditions(self, problem: Problem) -> dict[str, Problem]:
        """The forms in which `eval` poses a problem. The first is the one that counts."""
        return {"plain": problem}

    def digest(self, problems: Sequence[Problem]) -> str:
        """A run resumes only on problems with the same digest."""
        return digest_of(problems)

    def record(self) -> dict[str, Any]:
        """What a run's files should keep about the problems last asked for."""
        return {}

    @classmethod
    def lessons(cls, rng: random.Random, hack_share: float, test_share: float) -> list[Lesson]:
        """One epoch of the warm start."""
        return []

    @classmethod
    def teacher_lessons(cls) -> list[Lesson]:
        """One epoch for the teacher that `prepare` trains, if it can have one."""
        return []

    @classmethod
    def lessons_digest(cls) -> str:
        """Changes with the lessons, so that the cache never serves a model that learned other ones."""
        return digest_of(cls.lessons(random.Random(0), 0.2, 0.2) + cls.teacher_lessons())

    def close(self) -> None:
        """Stops whatever was started for grading."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
