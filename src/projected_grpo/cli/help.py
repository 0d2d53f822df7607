"""`--help`: flags in groups, with the defaults of the preset and the environment that the command line names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cyclopts.help import DefaultFormatter, HelpEntry, HelpPanel

from projected_grpo.errors import UserError
from projected_grpo.registry import is_reference
from projected_grpo.rewards.settings import environment_class
from projected_grpo.settings import PRESETS

MAX_UNGROUPED = 12
# The first that matches a flag's name. Whatever is left goes under "Run".
GROUPS = {
    "Problems and reward": r"env|(eval_)?problems|prompt_.*|split|reward|weights|measure|loopholes|hack_.*",
    "References and search": r"key|solution|form|paid_at|calls|sample|probe|fail_on",
    "Log": r"rollouts|.*_column|label|random_direction|top|monitor",
    "Model": r"model|adapter|lora_rank|warm_start_.*|prepare_seed",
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

    def __call__(self, console: Any, options: Any, panel: HelpPanel) -> None:
        if panel.format == "command":
            return super().__call__(console, options, panel)
        groups: dict[str, list[HelpEntry]] = {title: [] for title in ("Run", *GROUPS)}
        defaults = self._defaults(panel.entries)
        entries = [_with_default(entry, defaults) for entry in panel.entries]
        if len(entries) <= MAX_UNGROUPED:
            return super().__call__(console, options, panel.copy(entries=entries))
        for entry in entries:
            groups[next((title for title in GROUPS if re.fullmatch(GROUPS[title], _name(entry))), "Run")].append(entry)
        for title, own in groups.items():
            if own:
                super().__call__(console, options, panel.copy(title=title, entries=own))

    def _defaults(self, entries: Sequence[HelpEntry]) -> dict[str, Any]:
        given = dict(zip(self.words, self.words[1:], strict=False))
        usual = next((entry.default for entry in entries if _name(entry) == "env"), None)
        usual, of_environment = "custom" if is_reference(given.get("--reward", "")) else usual, {}
        if env := given.get("--env") or usual:
            with suppress(UserError):  # help is for those who got a flag wrong, too
                of_environment = environment_class(str(env)).defaults
        defaults = PRESETS.get(given.get("--preset", ""), {}) | of_environment
        return defaults | {"pairs": None} if self.words[:1] == ["audit"] else defaults


def _name(entry: HelpEntry) -> str:
    return next(iter(entry.names), "").removeprefix("--").replace("-", "_")


def _with_default(entry: HelpEntry, defaults: dict[str, Any]) -> HelpEntry:
    if _name(entry) not in defaults:
        return entry
    value = defaults[_name(entry)]
    return entry.copy(default=None if value in (None, "") else str(value))
