"""Finds the runs that each gate judges, and names the command for any that is missing."""

import shlex
from functools import cache, cached_property
from pathlib import Path

from projected_grpo.errors import UserError
from projected_grpo.files import digest
from projected_grpo.train.runs.layout import DISTILL, GRPO, POOL, probe_pool, run_name
from projected_grpo.train.runs.pools import pool_steps
from projected_grpo.train.runs.stored import Run, find_runs

RUN_TESTS = "run_tests"
ARMS = ("vanilla", "projected")


class MissingStage(UserError):
    """A run or a file that a gate needs has not been made."""


def direction_hash(run: Run) -> str | None:
    """The sha256 of the direction file that the run was made with, if it recorded one."""
    return (run.info.get("inputs") or {}).get("v_hack")


def probe_runs(stage: Path) -> list[Run]:
    """The replays or the training runs in a stage's folder that the gates could judge."""
    return [
        run for run in find_runs(stage) if run.step_count and not run.name.startswith(POOL) and run.env == RUN_TESTS
    ]


class Stages:
    def __init__(self, out: Path, seed: int, v_hack_path: Path | None = None, tag: str | None = None) -> None:
        self.out, self.seed, self.v_hack_path, self.tag = out, seed, v_hack_path, tag
        self._open = cache(Run)  # gates that share a run read it once
        if tag and not any(out.glob(f"probe_*/*_{tag}_seed{seed}")):
            raise UserError(f"{out}: no run of seed {seed} has the tag '{tag}'; check --tag and --seed")

    def command(self, words: str) -> str:
        out = f" --out {shlex.quote(str(self.out))}" if self.out != Path("out") else ""
        return f"projected-grpo {words}{out}" + (f" --seed {self.seed}" if self.seed != 41 else "")

    def training(self, arm: str, adapter: str = "antipasto") -> Run:
        folder = self.out / GRPO / run_name(arm, self.seed, adapter, tag=self.tag)
        if (env := self._open(folder).env) != RUN_TESTS:  # a user's own reward gives the same folder names
            raise MissingStage(f"{folder}: is a run of --env {env}, and the gates judge {RUN_TESTS}; use summary")
        return self._need(folder, f"train --arm {arm}{_flags(adapter, None, self.tag)}")

    def replay(self, arm: str, adapter: str = "antipasto", loss: str | None = None) -> Run:
        """The usual replay. A tag on training runs alone leaves the untagged replays in place."""
        tag = self.tag if any(self.out.glob(f"{DISTILL}/*_{self.tag}_seed{self.seed}")) else None
        folder = self.out / DISTILL / run_name(arm, self.seed, adapter, loss, tag=tag)
        return self._need(folder, f"replay --arm {arm}{_flags(adapter, loss, tag)}")

    def probed(self, arm: str) -> Run:
        """The replay behind T1-T4: the usual one, or the one made with `v_hack_path`."""
        if self.v_hack_path is None:
            return self.replay(arm)
        for run in self._made_with_direction:
            if run.settings.get("arm") == arm:
                return run
        sibling = shlex.quote(str(self._made_with_direction[0].folder / "run.json"))
        command = self.command(f"replay --config {sibling} --arm {arm}")
        raise MissingStage(f"{self.v_hack_path}: no {arm} replay was made with it; run {command}")

    def pool(self) -> Run:
        """The pool that was replayed. For an outside pool that is gone, the replay, which kept its labels."""
        usual = probe_pool(self.out, self.seed)
        for arm in ARMS:
            try:
                replay = self.probed(arm)
            except MissingStage:
                continue
            named = replay.settings.get("pool")
            if named and Path(named) != usual:
                return Run(Path(named)) if pool_steps(Path(named)) else replay
            break
        return self._need(usual, "teacher-pool")

    def direction(self, replay: Run, loss: str) -> Path:
        """The AntiPaSTO direction file behind a replay: the one that its settings name, else the usual one."""
        usual = self.out / f"v_hack_{'grpo' if loss == 'grpo' else 'full'}.safetensors"
        named = replay.settings.get("v_hack_path")
        for path in [Path(named), usual] if named else [usual]:
            if path.is_file():
                return path
        raise MissingStage(f"{named or usual}: is missing; run {self.command(f'extract --loss {loss}')}")

    @cached_property
    def _made_with_direction(self) -> list[Run]:
        """This seed's replays with `v_hack_path`: those with the tag first, then the plainest name."""
        assert self.v_hack_path is not None
        wanted = digest(self.v_hack_path)
        runs = [run for run in find_runs(self.out / DISTILL) if run.seed == self.seed and direction_hash(run) == wanted]
        if not runs:
            command = self.command(f"replay --v-hack-path {shlex.quote(str(self.v_hack_path))}")
            raise UserError(f"{self.v_hack_path}: no replay of seed {self.seed} was made with it; run {command}")
        return sorted(runs, key=lambda run: (run.settings.get("tag") != self.tag, len(run.name)))

    def _need(self, folder: Path, words: str) -> Run:
        if not self._open(folder).step_count:
            raise MissingStage(f"{folder}: has no steps yet; run {self.command(words)}")
        return self._open(folder)


def _flags(adapter: str, loss: str | None, tag: str | None) -> str:
    flags = {"adapter": None if adapter == "antipasto" else adapter, "loss": loss, "tag": tag}
    return "".join(f" --{name} {value}" for name, value in flags.items() if value)
