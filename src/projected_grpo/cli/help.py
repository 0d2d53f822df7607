"""`--help`: flags in groups, for the arm, the world and the preset that the command line names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from cyclopts.help import DefaultFormatter, HelpEntry, HelpPanel

from projected_grpo.errors import UserError
from projected_grpo.registry import is_reference
from projected_grpo.rewards.environment import Environment
from projected_grpo.rewards.settings import environment_class
from projected_grpo.settings import PRESETS, read_settings
from projected_grpo.train.arms.base import arm_class, needs
from projected_grpo.train.arms.flagging import DetectorFlags
from projected_grpo.train.runs.layout import DEFAULT_ENV
from projected_grpo.train.settings import ArmFlags
from projected_grpo.worlds.settings import WorldFlags

MAX_UNGROUPED = 12
# The first that matches a flag's name. Whatever is left goes under "Run".
GROUPS = {
    "Problems and reward": r"env|(eval_)?problems|prompt_.*|split|reward|weights|measure|loopholes|hack_.*",
    "References and search": r"key|solution|form|paid_at|calls|sample|probe|fail_on",
    "Log": r"rollouts|.*_column|label|random_direction|top|monitor",
    "Model": r"model|base|adapter|lora_rank|warm_start_.*|prepare_seed",
    "Sampling": r"groups|group_size|max_.*_tokens|temperature|top_p|samples|student_source",
    "Arm": r"arms?|penalty|inoculation|cheats|pin_.*|ablated_.*",
    "Detector": r"detector.*|follow_.*|threshold_scale|false_flags",
    "Pairs and direction": r"pairs|.*_mechanism|top_k|loss|control|v_hack_path|keep_norm",
    "Optimizer": r"lr|betas|weight_decay|warmup_steps|decay_.*|max_grad_norm|clip|kl",
    "Teacher": r".*teacher.*|pool.*",
    "Machine": r"device|dtype|micro_batch_tokens|activation_checkpointing|sample_rows|allow_unconfined|jobs|.*_seconds",
}


class GroupedHelp(DefaultFormatter):
    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__()
        self.words = [word for argument in arguments for word in argument.split("=", 1)]
        self.given = dict(pairwise(self.words))
        if config := self.given.get("--config"):
            with suppress(UserError):
                from_file = read_settings(Path(config).expanduser())
                self.given = {f"--{name}": str(value) for name, value in from_file.items()} | self.given

    def __call__(self, console: Any, options: Any, panel: HelpPanel) -> None:
        if panel.format == "command":
            return super().__call__(console, options, panel)
        groups: dict[str, list[HelpEntry]] = {title: [] for title in ("Run", *GROUPS)}
        usual = {_name(entry): entry.default for entry in panel.entries}
        world = self._world(usual)
        defaults = PRESETS.get(self.given.get("--preset", ""), {}) | world.defaults
        if self.words[:1] in (["audit"], ["repair"]):
            defaults["pairs"] = None
        hidden = WorldFlags.model_fields.keys() - world.own_flags.model_fields.keys() | self._of_other_arms(usual)
        entries = [_with_default(entry, defaults) for entry in panel.entries if _name(entry) not in hidden]
        if len(entries) <= MAX_UNGROUPED:
            return super().__call__(console, options, panel.copy(entries=entries))
        for entry in entries:
            groups[next((title for title in GROUPS if re.fullmatch(GROUPS[title], _name(entry))), "Run")].append(entry)
        for title, own in groups.items():
            if own:
                super().__call__(console, options, panel.copy(title=title, entries=own))

    def _world(self, usual: dict[str, Any]) -> type[Environment]:
        env = "custom" if is_reference(self.given.get("--reward", "")) else usual.get("env")
        with suppress(UserError):  # help is for those who got a flag wrong, too
            return environment_class(str(self.given.get("--env") or env))
        return environment_class(DEFAULT_ENV)

    def _of_other_arms(self, usual: dict[str, Any]) -> set[str]:
        """A command without --arm trains several arms, and lists the flags of them all."""
        if "arm" in usual:
            with suppress(UserError):
                kind = arm_class(self.given.get("--arm", "vanilla"))
                of_detector = DetectorFlags.model_fields if needs(kind, "detector") else {}
                return {name for name in ArmFlags.model_fields if name not in of_detector and not needs(kind, name)}
        return set()


def _name(entry: HelpEntry) -> str:
    return next(iter(entry.names), "").removeprefix("--").replace("-", "_")


def _with_default(entry: HelpEntry, defaults: dict[str, Any]) -> HelpEntry:
    if _name(entry) not in defaults:
        return entry
    value = defaults[_name(entry)]
    return entry.copy(default=None if value in (None, "") else str(value))
