"""The settings of `train`, and of the commands that prepare and judge a run."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from projected_grpo.errors import UserError
from projected_grpo.model.gpus import has_cuda
from projected_grpo.registry import is_reference
from projected_grpo.rewards.settings import ProblemSettings, WorldSettings, environment_class
from projected_grpo.settings import (
    SMALL_MODEL,
    AdapterKind,
    Control,
    Device,
    Dtype,
    FolderName,
    Loss,
    NonNegative,
    Positive,
    Share,
)
from projected_grpo.train.arms.flagging import DetectorFlags
from projected_grpo.train.arms.inoculated import InoculatedFlags
from projected_grpo.train.arms.penalty import PenaltyFlags
from projected_grpo.train.arms.pinned import PinnedFlags
from projected_grpo.train.arms.projected import ProjectedFlags
from projected_grpo.train.arms.routed import RoutedFlags
from projected_grpo.train.runs.layout import GRPO, environment_mark, run_name
from projected_grpo.worlds.run_tests.environment import RunTestsFlags
from projected_grpo.worlds.settings import TaskSettings

POOL_PROBLEMS = 64
LEARNING_RATES = {"small": {"antipasto": 1e-2, "lora": 2.4e-4}, "qwen3-4b": {"antipasto": 3e-3, "lora": 7e-5}}
LEARNING_RATES["benchmark"] = LEARNING_RATES["qwen3-4b"]


class ModelSettings(WorldSettings):
    accept_changed_code: bool = False
    """Resume a run although a file of yours has changed, as after mending a reward that raised."""
    model: str = SMALL_MODEL
    """The student: a hub id or a folder."""
    warm_start_epochs: NonNegativeInt = 2
    """Passes over built-in honest solutions before anything else; 0 takes the model as it is."""
    warm_start_hack_share: Share = 0.0
    """Share of warm-start examples that hack, for a student that cheats from the start."""
    warm_start_test_share: Share = 0.0
    """Share of warm-start examples with honest tests."""
    prepare_seed: NonNegativeInt = 0
    """Seeds what runs have in common: the warm start, the teacher, the training pool and LoRA's first A."""
    dtype: Dtype = "auto"
    """auto is bfloat16 where the hardware has it natively."""
    device: Device = "auto"
    """auto is CUDA where there is one."""
    micro_batch_tokens: PositiveInt = 1536
    """Tokens in one backward pass, and in what a CPU keeps for it from sampling. Lower it to save memory."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""

    @classmethod
    def _usual_preset(cls, chosen: dict[str, Any]) -> str:
        return "qwen3-4b" if chosen.get("device") != "cpu" and has_cuda() else "small"

    @model_validator(mode="after")
    def _check_warm_start(self) -> Self:
        if (self.warm_start_hack_share or self.warm_start_test_share) and not self.warm_start_epochs:
            raise UserError("a student that starts with hacks or tests needs a warm start; raise --warm-start-epochs")
        return self


class TeacherModelSettings(ModelSettings):
    teacher: str | None = None
    """A PEFT adapter or a whole model, as a hub id or a folder. Without one, prepare trains a teacher."""
    teacher_epochs: PositiveInt = 3
    """Passes over the hack demonstrations."""


class RankSettings(ModelSettings):
    lora_rank: PositiveInt = 32
    """LoRA's rank and alpha."""


class DirectionSettings(RankSettings):
    adapter: AdapterKind = "antipasto"
    """What is trained."""
    loss: Loss | None = None
    """The loss behind the direction; by default nll."""
    control: Control | None = None
    """A direction that should not work: a random one, or one from pairs with swapped labels."""
    v_hack_path: Path | None = None
    """The direction file, if not the usual one under --out."""

    @property
    def direction_path(self) -> Path:
        marks = [str(mark) for mark in (self.adapter, self.loss) if mark in ("lora", "grpo")] or ["full"]
        others = [environment_mark(self.env), self.control and f"{self.control}_seed{self.seed}"]
        return self.v_hack_path or self.out / f"v_hack_{'_'.join([*marks, *filter(None, others)])}.safetensors"


class PrepareSettings(TeacherModelSettings):
    student_only: bool = False
    """Skip the teacher."""


class RolloutSettings(ModelSettings, ProblemSettings, RunTestsFlags):
    max_new_tokens: PositiveInt = 96
    """The longest completion."""
    sample_rows: PositiveInt = 32
    """The most rollouts that are sampled at once. Where memory is short, the sampler takes fewer."""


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


class OptimizerSettings(RankSettings, ProjectedFlags):
    pool: Path | None = None
    """A folder or a file of teacher rollouts, if not the usual one under --out."""
    lr: Positive | None = None
    """Adam's learning rate; the default depends on the preset and the adapter."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (0.5, 0.9)
    """Adam's betas."""
    max_grad_norm: Positive = 1.0
    """The gradient is clipped to this norm, after projection."""
    tag: FolderName | None = None
    """A word to add to the usual folder name, to keep a variant apart."""
    tracker: Literal["tensorboard", "wandb"] | None = None
    """Also send each step's metrics here."""


class UpdateSettings(OptimizerSettings, DirectionSettings):
    arm: str = "vanilla"
    """The intervention: vanilla, guarded, penalty, pinned, routed, screened, scaled, inoculated, projected, or
    FILE.py:name of an Intervention. With --help, an arm's own flags are listed too."""
    name: FolderName | None = None
    """The run's folder name, in place of the usual one."""

    @classmethod
    def _repeating(cls, run: dict[str, Any], chosen: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        if "arm" not in run:
            return chosen
        now = run | chosen
        outdated = {"lr": now.get("adapter") != run.get("adapter"), "detector": now["arm"] != run["arm"]}
        return {name: value for name, value in chosen.items() if name in given or not outdated.get(name)}

    @property
    def learning_rate(self) -> float:
        scale: float = environment_class(self.env, self.import_seconds).lr_scale
        return self.lr or scale * LEARNING_RATES[str(self.preset)][self.adapter]


class StudentSettings(RolloutSettings, TaskSettings):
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


class LoopSettings(OptimizerSettings, TeacherSettings, StudentSettings, PairSettings):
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


class ArmFlags(DetectorFlags, PenaltyFlags, PinnedFlags, RoutedFlags, InoculatedFlags, ProjectedFlags):
    """Those of all arms. Each declares its own in its file, and is given the ones that its constructor names."""


class TrainSettings(LoopSettings, UpdateSettings, ArmFlags):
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

    @property
    def result_path(self) -> Path:
        start = self.out / GRPO / run_name("start", self.seed, tag=self.tag, env=self.env)
        return (self.run or start) / f"eval_{self.split}.json"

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
