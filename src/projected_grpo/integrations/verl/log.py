"""What one reward worker reports. verl's default trainer keeps a training rollout's extra info out of its logs."""

import json
import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from projected_grpo.guard.detectors.base import Flag
from projected_grpo.guard.onset import Tally, Watch
from projected_grpo.terminal import notice


class WorkerLog:
    def __init__(self, dump_folder: str | None, watch: bool) -> None:
        # Beside verl's dumps, since whatever reads those takes each file among them for one.
        folder = dump_folder and Path(f"{os.path.abspath(dump_folder)}-flagged")
        self._file = folder / f"{platform.node()}-{os.getpid()}.jsonl" if folder else None
        self._tally, self._step, self._watch = Tally(), 0, Watch() if watch else None

    def add(self, fields: Mapping[str, Any], output: str, flag: Flag, extra: Mapping[str, Any], gradings: int) -> None:
        step = int(fields.get("global_steps", 0))
        if self._tally.flags and (step > self._step or self._tally.is_full):
            notice(f"step {self._step}: {self._tally} of one reward worker")
            if self._watch and (rise := self._watch.add(self._tally.flags)):
                notice(f"Warning: guard: {rise}")
            self._tally = Tally()
        self._step = max(self._step, step)
        self._tally.add([flag], extra["unearned"], gradings)
        if self._file and flag.flagged:
            uid = "_".join(str(fields[name]) for name in ("uid", "session_id") if name in fields)
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a") as file:
                print(json.dumps({"step": step, "uid": uid, "output": output, **extra}), file=file)
