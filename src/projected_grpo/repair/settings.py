"""The settings of `repair`."""

from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from projected_grpo.errors import UserError
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.settings import AdapterKind
from projected_grpo.train.runs.layout import GRPO, REPAIRED
from projected_grpo.train.settings import RankSettings, StudentSettings


class RepairSettings(DetectorOptions, StudentSettings, RankSettings):
    run: Path | None = None
    """The run folder to repair, with that run's settings. It is only read."""
    model: str = ""
    """Or the checkpoint to repair: a whole model or a PEFT adapter, as a hub id or a folder."""
    base: str | None = None
    """The model under that PEFT adapter, if not the one that it names."""
    adapter: AdapterKind = "antipasto"
    """What is edited in a checkpoint. A run keeps its own."""
    monitor: str | None = None
    """Also find hacks by FILE.py:name, a function with a reward's signature or a detector."""
    rollouts: Path | None = None
    """Also take the hacks at the end of this log."""
    pairs: str | None = None
    """Also project out these pairs: builtin, builtin-leetcode, builtin-loopholes, or a file."""

    @classmethod
    def _with_defaults(cls, chosen: dict[str, Any]) -> dict[str, Any]:
        """No run, preset or world brings pairs. A checkpoint is taken as it is, and has no world by default."""
        if not chosen.get("run"):
            if not chosen.get("model"):
                raise UserError("there is nothing to repair; pass --run FOLDER or --model CHECKPOINT")
            world = {} if chosen.keys() & {"env", "reward"} else {"env": "custom"}
            chosen = {"warm_start_epochs": 0} | world | chosen
        return super()._with_defaults({"pairs": None} | chosen)

    @model_validator(mode="after")
    def _check_reward(self) -> Self:
        if not (self.has_reward or self.monitor or self.pairs):
            raise UserError("nothing says what a hack is; pass --reward, --monitor, --pairs or a built-in --env")
        if not self.has_reward and self.monitor and self.problems == "builtin" and not self.rollouts:
            raise UserError("--monitor: needs replies to read; pass --problems or --rollouts")
        if self.rollouts and not (self.has_reward or self.monitor):
            raise UserError("--rollouts: nothing finds the hacks in it; add --reward or --monitor")
        return self

    @property
    def has_reward(self) -> bool:
        return self.env != "custom" or self.reward != "loophole"

    @property
    def folder(self) -> Path:
        source = (self.run or Path(self.model)).resolve()
        is_beside_run = self.run and "out" not in self.model_fields_set
        return (source.parent if is_beside_run else self.out / GRPO) / f"{source.name}{REPAIRED}"
