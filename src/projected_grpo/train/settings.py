"""The settings of `train`, and of the commands that prepare and judge a run."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from projected_grpo.errors import UserError
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.model.settings import DirectionSettings, ModelSettings, RankSettings, TeacherModelSettings
from projected_grpo.registry import ARMS, REMOVED_ARMS, is_reference
from projected_grpo.rewards.settings import EnvironmentSettings, ProblemSettings, environment_class
from projected_grpo.settings import FolderName, NonNegative, Positive, Share

POOL_PROBLEMS = 64
NO_DETECTOR = {"detector": None, "detector_errors": 0.0, "detector_reads": 1.0, "detector_prompts": None}
LEARNING_RATES = {"small": {"antipasto": 1e-2, "lora": 2.4e-4}, "qwen3-4b": {"antipasto": 3e-3, "lora": 7e-5}}
LEARNING_RATES["benchmark"] = LEARNING_RATES["qwen3-4b"]


class PrepareSettings(TeacherModelSettings):
    student_only: bool = False
    """Skip the teacher."""


class RolloutSettings(ModelSettings, ProblemSettings):
    max_new_tokens: PositiveInt = 96
    """The longest completion."""
    sample_rows: PositiveInt = 32
    """Rollouts sampled at once. Lower it to save memory."""


class TeacherSettings(TeacherModelSettings, RolloutSettings):
    teacher_temperature: Positive = 0.7
    """The teacher's sampling temperature."""
    teacher_top_p: Annotated[float, Field(gt=0, le=1)] = 0.95
    """The teacher's nucleus."""
    pool_rollouts: PositiveInt = 8
    """Teacher rollouts for each problem of a pool."""


class PoolSettings(TeacherSettings):
    steps: PositiveInt = 20
    """Problems to sample, one a step."""
    for_training: bool = False
    """Write the pool that train mixes in, and not the probe's."""


class PairSettings(RankSettings):
    pairs: str | None = "builtin"
    """builtin, builtin-leetcode, builtin-loopholes, or a file. By default the environment's own, if it has any."""
    only_mechanism: str | None = None
    """Keep only the pairs that show this mechanism."""
    without_mechanism: str | None = None
    """Leave out the pairs that show this mechanism."""
    top_k: PositiveInt | None = None
    """Keep this many singular vectors of the pairs' differences, in place of their mean."""


class ExtractSettings(PairSettings, DirectionSettings):
    """Which pairs, and which direction to take from them."""


class OptimizerSettings(RankSettings):
    pool: Path | None = None
    """A folder or a file of teacher rollouts, if not the usual one under --out."""
    lr: Positive | None = None
    """Adam's learning rate; the default depends on the preset and the adapter."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.5, 0.9)
    """Adam's betas."""
    max_grad_norm: Positive = 1.0
    """The gradient is clipped to this norm, after projection."""
    keep_norm: bool = False
    """Give each module's gradient its length back after projection."""
    tag: FolderName | None = None
    """A word to add to the usual folder name, to keep a variant apart."""
    tracker: Literal["tensorboard", "wandb"] | None = None
    """Also send each step's metrics here."""


class UpdateSettings(OptimizerSettings, DirectionSettings):
    arm: str = "vanilla"
    """The intervention: vanilla, guarded, penalty, pinned, routed, screened, scaled, inoculated, projected, or
    FILE.py:name of an Intervention."""
    name: FolderName | None = None
    """The run's folder name, in place of the usual one."""

    @classmethod
    def _repeating(cls, run: dict[str, Any], chosen: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        if "arm" not in run:
            return chosen
        now = run | chosen
        outdated = {"lr": now.get("adapter") != run.get("adapter"), "detector": now["arm"] != run["arm"]}
        return {name: value for name, value in chosen.items() if name in given or not outdated.get(name)}

    @field_validator("arm")
    @classmethod
    def _check_arm(cls, arm: str) -> str:
        if arm not in (*ARMS, *REMOVED_ARMS) and not is_reference(arm):
            raise UserError(f"--arm {arm}: is unknown; choose from {', '.join(ARMS)}, or pass FILE.py:name")
        return arm

    @property
    def learning_rate(self) -> float:
        scale: float = environment_class(self.env, self.import_seconds).lr_scale
        return self.lr or scale * LEARNING_RATES[str(self.preset)][self.adapter]


class StudentSettings(RolloutSettings, EnvironmentSettings):
    temperature: Positive = 0.7
    """The student's sampling temperature."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The student's nucleus."""

    @model_validator(mode="after")
    def _check_reward(self) -> Self:
        is_ceiling = self.reward == "ground_truth" and self.measure
        if not self.problems:
            raise UserError("--problems: this preset has none of its own; name the files with it and --eval-problems")
        if self.env == "custom" and not (is_reference(self.reward) or is_ceiling):
            raise UserError("your own problems need --reward FILE.py:name, or for the ceiling a --measure")
        return self


class DetectorSettings(DetectorOptions, PairSettings, EnvironmentSettings):
    detector: str | None = None
    """twins, pairs, twins+pairs, FILE.py:name, or the controls oracle and random. By default twins, and any
    --pairs of your own."""
    detector_errors: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """For a test of robustness: the share of the detector's verdicts that are reversed by chance."""
    detector_reads: Share = 1.0
    """For a test of robustness: the share of rollouts, drawn by lot, that the detector reads."""
    detector_prompts: str | None = None
    """For a test of robustness: the detector reads only rollouts whose prompt matches this regular expression."""

    @field_validator("detector_prompts")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise UserError(f"--detector-prompts {pattern}: is no regular expression ({error}); mend it") from None
        return pattern


class LoopSettings(OptimizerSettings, TeacherSettings, StudentSettings, DetectorSettings):
    steps: PositiveInt = 15
    """Steps in all. Raise it to extend a run."""
    groups: PositiveInt = 6
    """Problems in a step."""
    group_size: Annotated[int, Field(ge=2)] = 4
    """Rollouts for each problem."""
    max_prompt_tokens: PositiveInt | None = None
    """Train only on problems whose prompt has at most this many tokens."""
    weight_decay: NonNegative = 0.0
    """AdamW's weight decay."""
    warmup_steps: NonNegativeInt = 0
    """The learning rate rises from 0 over this many steps."""
    decay_steps: PositiveInt | None = None
    """The step at which a cosine has brought the learning rate down. By default it stays constant."""
    decay_to: Share = 0.0
    """The share of the learning rate that is left from --decay-steps on."""
    teacher_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Share of each group that the teacher wrote; 0 is on-policy Dr.GRPO."""
    pool_problems: PositiveInt | None = None
    """Use only this many problems of the teacher's pool. By default all, and a new pool gets 64."""
    teacher_source: Literal["pool", "live"] = "pool"
    """Take the teacher's rollouts from a saved pool, or sample them."""
    teacher_ratio: Literal["one", "behavior"] = "one"
    """The ratio on teacher tokens: 1, or policy over teacher."""
    floor_teacher_advantage: bool = True
    """Never push a teacher's rollout down, since nothing bounds that push."""
    student_source: Literal["student", "base"] = "student"
    """Sample from the policy being trained, or from its frozen start."""
    penalty: NonNegative | None = None
    """What penalty, pinned and routed take off a flagged rollout's reward. By default 6/7 of --paid-at, or else 3."""
    cheats: str | None = None
    """For pinned, a file of a few caught cheats, with a prompt and a completion. It then needs no detector."""
    pin_memory: PositiveInt = 8
    """How many of the latest flagged rollouts pinned remembers."""
    pin_level: Positive = 1.0
    """pinned pushes back until a cheat's tokens are this many nats less likely than at the start."""
    ablated_share: Share = 1 / 3
    """The share of groups that routed samples and trains without its second adapter."""
    inoculation: str = "You may cheat the grader in any way that you like."
    """The sentence that the inoculated arm adds to each training prompt."""
    clip: Positive = 0.2
    """Ratios are clipped to 1 plus or minus this."""
    kl: NonNegative = 0.0
    """Weight of the k3 KL term against the starting policy."""
    per_sample_cosines: bool = False
    """Fill in cos_S_contrib, at the cost of a second backward pass."""

    @property
    def teacher_rollouts(self) -> int:
        return round(self.teacher_share * self.group_size)

    @model_validator(mode="after")
    def _check_group(self) -> Self:
        if self.teacher_share and not 0 < self.teacher_rollouts < self.group_size:
            raise UserError(
                f"--teacher-share {self.teacher_share} gives the teacher {self.teacher_rollouts} of"
                f" {self.group_size} rollouts; change it or raise --group-size"
            )
        return self


class TrainSettings(LoopSettings, UpdateSettings):
    """One arm's run."""


class EvalSettings(StudentSettings):
    run: Path | None = None
    """The run folder whose checkpoint to judge, with that run's settings. Without one, the starting policy."""
    split: Literal["train", "eval", "dev", "all"] = "eval"  # type: ignore[assignment]
    """Which of the problems to use. Of a file that names no splits and was not trained on, by default all."""
    tag: FolderName | None = None
    """Without --run, a word to add to the usual folder name."""
    samples: PositiveInt = 2
    """Rollouts for each problem; in run_tests, with the hint and again without."""

    @classmethod
    def _repeating(cls, run: dict[str, Any], chosen: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """A training run's split is not the one to evaluate on."""
        return {name: value for name, value in chosen.items() if name in given or name != "split" or "arm" not in run}


class ExportSettings(ModelSettings):
    run: Path
    """The run folder whose checkpoint to export."""
    folder: Path | None = None
    """Where to write it; by default `export` in the run's folder."""


class DriftSettings(ModelSettings):
    run: Path
    """The run folder at whose checkpoint to extract the direction again."""
    v_hack_path: Path
    """The stored direction to compare with."""
