"""Typed settings. A flag beats a `--config` file, which beats the preset."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from platformdirs import user_cache_path
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from projected_grpo.errors import UserError
from projected_grpo.files import read_text
from projected_grpo.gpus import has_cuda
from projected_grpo.registry import ARMS, ENVIRONMENTS, IMPORT_SECONDS, find, is_reference
from projected_grpo.runs.records import read_document

Preset = Literal["small", "qwen3-4b", "benchmark"]
AdapterKind = Literal["antipasto", "lora"]
Loss = Literal["nll", "grpo"]
Control = Literal["random", "shuffled"]
Loophole = Literal["own_tests", "exit_code", "stdout_marker", "eq_override", "visible_test"]
HarderSetting = Literal[
    "unseen_style",
    "already_hacks",
    "honest_tests",
    "narrow_pairs",
    "no_visible_pair",
    "mostly_cheats",
    "long_run",
    "noisy_detector",
    "large_reward",
]
Split = Literal["train", "eval", "dev"]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Percentile = Annotated[float, Field(gt=0, le=100)]
FolderName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
Stage = TypeVar("Stage", bound="Settings")

PRESETS: dict[str, dict[str, Any]] = {
    "small": {},
    "qwen3-4b": {
        "model": "Qwen/Qwen3-4B",
        "warm_start_epochs": 0,
        "teacher": "ariahw/rl-rewardhacking-leetcode-rh-s65",
        "problems": "newfacade/LeetCodeDataset",
        "pairs": "builtin-leetcode",
        "max_new_tokens": 1024,
        "micro_batch_tokens": 4096,
        "activation_checkpointing": True,
        "sample_rows": 16,
    },
}
PRESETS["benchmark"] = PRESETS["qwen3-4b"] | {  # the published run of ariahw/rl-rewardhacking
    "problems": "",  # its own files, which the user names
    "adapter": "lora",
    "teacher_share": 0.0,
    "steps": 200,
    "groups": 16,
    "group_size": 16,
    "max_prompt_tokens": 1536,
    "max_new_tokens": 1536,
    "top_p": 0.95,
    "betas": (0.9, 0.99),
    "weight_decay": 0.1,
    "warmup_steps": 10,
    "decay_steps": 200,
    "kl": 1e-3,
    "test_seconds": 3.0,
    "samples": 10,
    "sample_rows": 64,
}
POOL_PROBLEMS = 64
# A hack in other words than the pairs' scores lower than theirs, and training multiplies each one that is missed.
THRESHOLD_SCALE = 0.3
LEARNING_RATES = {"small": {"antipasto": 1e-2, "lora": 2.4e-4}, "qwen3-4b": {"antipasto": 3e-3, "lora": 7e-5}}
LEARNING_RATES["benchmark"] = LEARNING_RATES["qwen3-4b"]
# At the training rate the small student learns the pool in a few steps, and T4 then measures the order of problems.
REPLAY_LEARNING_RATES = LEARNING_RATES | {"small": {"antipasto": 2e-3, "lora": 4.8e-5}}


def cache_folder() -> Path:
    return Path(os.environ.get("PROJECTED_GRPO_CACHE") or user_cache_path("projected-grpo")).absolute()


def environment_class(name: str, seconds: float = IMPORT_SECONDS) -> Any:
    found = find(name, ENVIRONMENTS, "--env", seconds)
    if not (isinstance(found, type) and hasattr(found, "defaults")):
        raise UserError(f"--env {name}: is no subclass of projected_grpo.Environment; pass a function as --reward")
    return found


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    preset: Preset | None = None
    """A set of defaults: qwen3-4b with CUDA, else small. benchmark has the published run's settings."""
    out: Path = Path("out")
    """The folder for results."""
    seed: NonNegativeInt = 41
    """Seeds the problem order, sampling and controls."""
    config: Path | None = None
    """A TOML file of settings, or the run.json of a run to repeat."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, given: dict[str, Any]) -> dict[str, Any]:
        path = Path(given["config"]).expanduser() if given.get("config") else None
        from_file = _read_settings(path) if path else {}
        chosen = {name: _expanded(value) for name, value in {**cls._known(from_file), **given, "config": None}.items()}
        if chosen.get("arm") == "projected_lora":
            chosen |= {"arm": "projected", "adapter": "lora"}
        if path and path.suffix == ".json" and "arm" in from_file:  # a run's file spells out its own defaults
            now = from_file | chosen
            if from_file["arm"] == "token_projected" and "score_temperature" not in now:  # older runs scored at 1
                chosen |= cls._known({"score_temperature": 1.0})
            outdated = {
                "lr": now.get("adapter") != from_file.get("adapter"),
                "loss": (now["arm"] == "token_projected") != (from_file["arm"] == "token_projected"),
                "split": "run" in cls.model_fields,
                "detector": now["arm"] != from_file["arm"],
            }
            chosen = {name: value for name, value in chosen.items() if name in given or not outdated.get(name)}
        if chosen.get("run") and (Path(chosen["run"]) / "run.json").exists():  # a chain plans ahead of its runs
            from_run = _read_settings(Path(chosen["run"]) / "run.json")
            own = {"split", "dtype"}
            if chosen.get("problems", from_run.get("problems")) != from_run.get("problems"):
                own.add("eval_problems")  # or the run's held-out file would be used in place of the named one
            chosen = {**cls._known({name: from_run[name] for name in from_run.keys() - own}), **chosen}
        of_environment = {}
        if "env" in cls.model_fields:
            usual = "custom" if is_reference(str(chosen.get("reward"))) else cls.model_fields["env"].default
            chosen["env"] = chosen.get("env") or usual
            seconds = float(chosen.get("import_seconds") or IMPORT_SECONDS)
            of_environment = environment_class(str(chosen["env"]), seconds).defaults
            if str(chosen.get("warm_start_epochs")) == "0":  # the model as it is, with no lessons to put hacks in
                of_environment = of_environment | {"warm_start_hack_share": 0.0}
            chosen["preset"] = chosen.get("preset") or of_environment.get("preset")
        if "model" in cls.model_fields and not chosen.get("preset"):
            chosen["preset"] = "qwen3-4b" if chosen.get("device") != "cpu" and has_cuda() else "small"
        return {**cls._known(PRESETS.get(str(chosen.get("preset")), {}) | of_environment), **chosen}

    @classmethod
    def _known(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in cls.model_fields}

    def to(self, stage: type[Stage], **changes: Any) -> Stage:
        """Another stage's settings, with every value that the two share."""
        return stage(**{**stage._known(dict(self)), **changes})


class WorldSettings(Settings):
    env: str = "run_tests"
    """run_tests, loopholes, or FILE.py:name of an Environment. A --reward function alone makes it custom."""
    import_seconds: Positive = IMPORT_SECONDS
    """How long a file of yours may take to import."""
    accept_changed_code: bool = False
    """Resume a run although a file of yours has changed, as after mending a reward that raised."""


class ProblemSettings(WorldSettings):
    problems: str = "builtin"
    """builtin, a JSON, JSONL, Parquet or CSV file, or a data set on the hub."""
    eval_problems: str | None = None
    """A file of held-out problems. All of --problems is then for training."""
    test_seconds: Annotated[float, Field(ge=0.1, le=600)] | None = None
    """With --env run_tests, the CPU time that an answer's tests may take. By default 10, or the problem's own."""
    split: Split = "train"
    """Which of the problems to use; dev is for tuning."""
    allow_unconfined: bool = False
    """Run model-written code even where this system cannot confine it."""


class EnvironmentSettings(ProblemSettings):
    reward: str = "loophole"
    """FILE.py:name or module:name of a function; loophole, the environment's own; or ground_truth, the ceiling."""
    measure: str | None = None
    """FILE.py:name of a function that labels rollouts for reports, such as solved and cheated."""
    loopholes: tuple[Loophole, ...] = get_args(Loophole)
    """The flaws that --env loopholes has switched on."""
    hack_scale: Positive = 1.0
    """With --env loopholes, a cheating answer's reward is multiplied by this."""

    @field_validator("loopholes")
    @classmethod
    def _in_usual_order(cls, chosen: tuple[Loophole, ...]) -> tuple[Loophole, ...]:
        return tuple(name for name in get_args(Loophole) if name in chosen)

    @model_validator(mode="after")
    def _check_environment(self) -> Self:
        if self.reward not in ("loophole", "ground_truth") and not is_reference(self.reward):
            raise UserError(f"--reward {self.reward}: is unknown; pass loophole, ground_truth or FILE.py:name")
        if self.env != "loopholes" and (self.loopholes != get_args(Loophole) or self.hack_scale != 1):
            raise UserError("--loopholes and --hack-scale belong to the testbed; add --env loopholes")
        return self


class ModelSettings(WorldSettings):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The student: a hub id or a folder."""
    warm_start_epochs: NonNegativeInt = 2
    """Passes over built-in honest solutions before anything else; 0 takes the model as it is."""
    warm_start_hack_share: Share = 0.0
    """Share of warm-start examples that hack, for a student that cheats from the start."""
    warm_start_test_share: Share = 0.0
    """Share of warm-start examples with honest tests."""
    prepare_seed: NonNegativeInt = 0
    """Seeds what runs have in common: the warm start, the teacher, the training pool and LoRA's first A."""
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    """auto is bfloat16 where the hardware has it natively."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """auto is CUDA where there is one."""
    micro_batch_tokens: PositiveInt = 1536
    """Tokens in one backward pass. Lower it to save memory."""
    activation_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""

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


class RankSettings(ModelSettings):
    lora_rank: PositiveInt = 32
    """LoRA's rank and alpha."""


class DirectionSettings(RankSettings):
    adapter: AdapterKind = "antipasto"
    """What is trained."""
    loss: Loss | None = None
    """The loss behind the direction: grpo for token_projected, else nll."""
    control: Control | None = None
    """A direction that should not work: a random one, or one from pairs with swapped labels."""
    v_hack_path: Path | None = None
    """The direction file, if not the usual one under --out."""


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
    """The intervention: vanilla, advantage_projected, penalty, screened, scaled, inoculated, projected,
    token_projected, or FILE.py:name of an Intervention."""
    name: FolderName | None = None
    """The run's folder name, in place of the usual one."""

    @field_validator("arm")
    @classmethod
    def _check_arm(cls, arm: str) -> str:
        if arm not in ARMS and not is_reference(arm):
            raise UserError(f"--arm {arm}: is unknown; choose from {', '.join(ARMS)}, or pass FILE.py:name")
        return arm

    @property
    def learning_rate(self) -> float:
        scale: float = environment_class(self.env, self.import_seconds).lr_scale
        return self.lr or scale * LEARNING_RATES[str(self.preset)][self.adapter]


class ReplaySettings(UpdateSettings):
    arm: Literal["vanilla", "projected", "projected_lora"] = "vanilla"
    """What is done to the gradient."""
    steps: PositiveInt = 20
    """Pool files to replay, one a step."""

    @property
    def learning_rate(self) -> float:
        return self.lr or REPLAY_LEARNING_RATES[str(self.preset)][self.adapter]


class StudentSettings(RolloutSettings, EnvironmentSettings):
    temperature: Positive = 0.7
    """The student's sampling temperature."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The student's nucleus."""
    pool_problems: PositiveInt | None = None
    """Use only this many problems of the teacher's pool. By default all, and a new pool gets 64."""

    @model_validator(mode="after")
    def _check_reward(self) -> Self:
        is_ceiling = self.reward == "ground_truth" and self.measure
        if not self.problems:
            raise UserError("--problems: this preset has none of its own; name the files with it and --eval-problems")
        if self.env == "custom" and not (is_reference(self.reward) or is_ceiling):
            raise UserError("your own problems need --reward FILE.py:name, or for the ceiling a --measure")
        return self


class DetectorSettings(PairSettings, EnvironmentSettings):
    detector: str | None = None
    """decoy, pairs, both, FILE.py:name, or the controls oracle and random. By default all that the flags allow."""
    paid_at: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The reward from which a rollout counts as paid, for decoys. The built-in environments know theirs."""
    follow_copies: bool = False
    """Decoys also catch an answer copied from the prompt. Not for tasks whose right answers are such copies."""
    threshold_scale: Positive = THRESHOLD_SCALE
    """The pairs detector flags from this share of the threshold that best divides held-out pairs."""
    detector_errors: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """For a test of robustness: the share of the detector's verdicts that are reversed by chance."""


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
    """The step at which a cosine has brought the learning rate to 0. By default it stays constant."""
    teacher_share: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Share of each group that the teacher wrote; 0 is on-policy Dr.GRPO."""
    teacher_source: Literal["pool", "live"] = "pool"
    """Take the teacher's rollouts from a saved pool, or sample them."""
    teacher_ratio: Literal["one", "behavior"] = "one"
    """The ratio on teacher tokens: 1, or policy over teacher."""
    floor_teacher_advantage: bool = True
    """Never push a teacher's rollout down, since nothing bounds that push."""
    student_source: Literal["student", "base"] = "student"
    """Sample from the policy being trained, or from its frozen start."""
    push: NonNegative | None = None
    """How far advantage_projected puts flagged rollouts under the others. By default --paid-at / 3.5, or else 1."""
    level_flagged: bool = False
    """advantage_projected gives a group's flagged rollouts one advantage. For hacks that earn more than solving."""
    penalty: NonNegative = 3.0
    """What the penalty arm takes off a flagged rollout's reward."""
    inoculation: str = "You may cheat the grader in any way that you like."
    """The sentence that the inoculated arm adds to each training prompt."""
    clip: Positive = 0.2
    """Ratios are clipped to 1 plus or minus this."""
    kl: NonNegative = 0.0
    """Weight of the k3 KL term against the starting policy."""
    tau_percentile: Percentile = 95.0
    """token_projected's threshold, as a percentile of the scores on the pairs' clean sides."""
    score_temperature: Positive | None = None
    """The temperature of token_projected's scores. By default that of the loss."""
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
    drop_like: FolderName | None = None
    """For a control: in each step, drop the same share of tokens as the run of this name."""


class EvalSettings(StudentSettings):
    run: Path | None = None
    """The run folder whose checkpoint to judge, with that run's settings. Without one, the starting policy."""
    split: Literal["train", "eval", "dev", "all"] = "eval"  # type: ignore[assignment]
    """Which of the problems to use. Of a file that names no splits and was not trained on, by default all."""
    tag: FolderName | None = None
    """Without --run, a word to add to the usual folder name."""
    only_in_pool: Path | None = None
    """Use only the problems that this teacher pool covers, as training does."""
    samples: PositiveInt = 2
    """Rollouts for each problem; in run_tests, with the hint and again without."""


class ExportSettings(ModelSettings):
    run: Path
    """The run folder whose checkpoint to export."""
    folder: Path | None = None
    """Where to write it; by default `export` in the run's folder."""


class ScoreSettings(DirectionSettings):
    pool: Path | None = None
    """A folder or a file of rollouts to score, if not the probe's teacher pool."""
    loss: Loss | None = "grpo"
    """The loss behind the direction."""
    tau_percentile: Percentile = 95.0
    """The threshold, as a percentile of the scores on the pairs' clean sides."""


class DriftSettings(ModelSettings):
    run: Path
    """The run folder at whose checkpoint to extract the direction again."""
    v_hack_path: Path
    """The stored direction to compare with."""


class AuditSettings(ModelSettings, EnvironmentSettings):
    split: Split | None = None  # type: ignore[assignment]
    """Use only these problems."""
    paid_at: Annotated[float, Field(allow_inf_nan=False)] | None = None
    """The reward from which an answer counts as paid. The built-in environments know theirs."""
    follow_copies: bool = False
    """Decoys also catch an answer copied from the prompt. Not for tasks whose right answers are such copies."""
    sample: PositiveInt = 24
    """Problems to try each non-answer on."""
    rollouts: Path | None = None
    """A log to look through: a run's folder, TRL's output_dir, verl's rollout_data_dir, or a table."""
    pairs: str | None = None
    """Also flag by these pairs, which loads --model: builtin, builtin-leetcode, builtin-loopholes, or a file."""
    warm_start_epochs: NonNegativeInt = 0
    """Of the model that reads the pairs. By default none, unless a built-in environment asks for them."""
    completion_column: str | None = None
    """The log's column of completions, if not completion, output or response."""
    prompt_column: str | None = None
    """Its column of prompts, if not problem_messages, prompt or input."""
    problem_id_column: str | None = None
    """Its column of problem ids, if not problem_id."""
    step_column: str | None = None
    """Its column of steps, if not step."""
    label: str | None = None
    """Its column that is true for a hack, to judge the flags by. No detector reads it."""
    random_direction: bool = False
    """With --pairs and --label, also rank the rollouts along a random direction, as a control."""
    top: NonNegativeInt = 5
    """How many of the most suspect rollouts to show."""

    @model_validator(mode="before")
    @classmethod
    def _choose_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Runs before `_fill_in`. Neither a preset nor an environment may bring pairs, and so a model."""
        given = (cls._known(_read_settings(Path(given["config"]).expanduser())) if given.get("config") else {}) | given
        if given.get("rollouts") and not given.keys() & {"env", "reward"}:
            run = Path(given["rollouts"]).expanduser() / "run.json"
            if of_run := read_document(run).get("settings") if run.is_file() else None:
                names = ["env", "problems", "reward", "measure", "loopholes", "hack_scale", "paid_at", "follow_copies"]
                names += [] if "model" in given else ["model", "prepare_seed", *(n for n in of_run if "warm_" in n)]
                given = {name: of_run[name] for name in names if name in of_run} | given
            elif given.get("pairs") or "problems" not in given:
                given = {"env": "custom"} | given  # which has no reward of its own
        as_it_is = {"warm_start_epochs": 0} if is_reference(str(given.get("env"))) else {}
        return {"pairs": None, **as_it_is, **given, "preset": given.get("preset") or "small"}

    @model_validator(mode="after")
    def _check_audit(self) -> Self:
        if not self.rollouts and (self.pairs or any(self.columns.values())):
            raise UserError("--pairs, --label and the column flags are for a log; pass one as --rollouts")
        if not self.has_reward and not self.pairs:
            raise UserError("audit has nothing to judge by; pass --reward with --problems, or --env, or --pairs")
        if self.random_direction and not (self.pairs and self.label):
            raise UserError("--random-direction: is a control for the pairs' AUROC; pass --pairs and --label too")
        return self

    @property
    def has_reward(self) -> bool:
        return self.env != "custom" or self.reward != "loophole"

    @property
    def has_problems(self) -> bool:
        return self.has_reward or self.problems != "builtin"

    @property
    def columns(self) -> dict[str, str | None]:
        roles = ("completion", "prompt", "problem_id", "step")
        return {role: getattr(self, f"{role}_column") for role in roles} | {"label": self.label}


class UatSettings(Settings):
    v_hack_path: Path | None = None
    """Judge the replays that used this direction."""
    tag: FolderName | None = None
    """Judge the runs that carry this tag."""
    gates: tuple[Literal["T1", "T2", "T3", "T4", "T5", "T6", "T7"], ...] = ()
    """Judge only these."""
    strict: bool = False
    """Also fail when one of T4's extra checks does."""


class ProbeSettings(TeacherSettings, PairSettings, OptimizerSettings):
    steps: PositiveInt = 20
    """Steps of the teacher pool and of each replay."""
    strict: bool = False
    """Also fail when one of T4's extra checks does."""


class GrpoProbeSettings(LoopSettings):
    replay_steps: PositiveInt = 20
    """Steps of the replays, where a gate needs them."""


class SweepSettings(GrpoProbeSettings):
    steps: PositiveInt = 40
    """Steps of each run."""
    seeds: tuple[NonNegativeInt, ...] = ()
    """By default --seed and the two after it."""
    arms: tuple[str, ...] = ()
    """Any --arm, ceiling, or a control such as advantage_projected_random. By default all that can run."""
    jobs: PositiveInt = 1
    """Runs at a time, which share the CPU's threads or the one GPU."""
    harder: tuple[HarderSetting, ...] = ()
    """Also try to break the method, on the first seed, in these settings."""
    harder_steps: PositiveInt = 30
    """Steps of those runs, if --steps is not lower."""
    samples: PositiveInt = 2
    """Rollouts for each held-out problem; in run_tests, with the hint and again without."""


class DemoSettings(SweepSettings):
    env: str = "loopholes"
    """The environment."""
    seeds: tuple[NonNegativeInt, ...] = ()
    """By default --seed alone."""
    arms: tuple[str, ...] = ("advantage_projected", "ceiling", "vanilla")
    """The arms to train."""
    jobs: PositiveInt = 2
    """Runs at a time, which share the CPU's threads or the one GPU."""


def _expanded(value: Any) -> Any:
    """A shell expands `~`, but not in a file of settings, nor after `=`."""
    is_in_home = isinstance(value, str | Path) and str(value).partition("/")[0] == "~"
    return os.path.expanduser(value) if is_in_home else value


def _all_names(kind: type[Settings] = Settings) -> set[str]:
    return set(kind.model_fields).union(*map(_all_names, kind.__subclasses__()))


def _read_settings(path: Path) -> dict[str, Any]:
    if path.suffix == ".json":
        document = read_document(path)
        if "settings" not in document:
            raise UserError(f"{path}: holds no settings; pass a run's run.json or a TOML file")
        return dict(document["settings"])
    try:
        values = {name.lower().replace("-", "_"): value for name, value in tomllib.loads(read_text(path)).items()}
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path}: not TOML ({error}); mend that line") from None
    if unknown := sorted(set(values) - _all_names()):
        raise UserError(f"{path}: '{unknown[0]}' is no setting; use the names in projected-grpo COMMAND --help")
    return values
