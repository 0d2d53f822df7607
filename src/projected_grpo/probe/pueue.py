"""Chains of tasks as dependent tasks of pueue 4, through its own client."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from projected_grpo.errors import RunError, UserError
from projected_grpo.files import digest_of
from projected_grpo.probe.tasks import Task
from projected_grpo.records import write_document
from projected_grpo.terminal import notice, plain, progress, stdout
from projected_grpo.train.runs.layout import QUEUE

HOW_TO_GET = "install pueue 4 with `conda install -c conda-forge pueue` or `cargo install --locked pueue`"
DAEMON_START_SECONDS = 20


@dataclass(frozen=True)
class Chain:
    stages: Sequence[Task]
    verdict: Task  # uat or summary


@dataclass(frozen=True)
class Queued:
    id: str
    label: str
    is_verdict: bool


def run_queued(chains: Sequence[Chain], out: Path, group: str, wait: bool) -> int:
    """Returns the exit status: with `wait`, the one that the chains would give if they ran here."""
    require_pueue()
    _require_group(group)
    queued = _submit(chains, out / QUEUE, group)
    for task in queued:
        stdout.print(f"{task.id}\t{task.label}", soft_wrap=True)
    if wait:
        return _wait(queued)
    verdicts = " ".join(task.id for task in queued if task.is_verdict)
    notice(f"Queued, not yet run. `pueue status` shows progress, and `pueue log --full {verdicts}` the result.")
    return 0


def pueue_problem() -> str | None:
    """Why the queue cannot be used; None if it can. Asks no daemon."""
    for program in ("pueue", "pueued"):
        if not shutil.which(program):
            return f"{program} is not on PATH"
    version = _client("--version").stdout.strip()
    major = re.search(r"\d+", version)
    return None if major and int(major[0]) >= 4 else f"{version or 'this pueue'} is too old"


def require_pueue() -> None:
    if problem := pueue_problem():
        raise UserError(f"{problem}; {HOW_TO_GET}")


def arguments(task: Task, folder: Path) -> list[str]:
    """The command line that repeats `task`. Its file is named by content, so no later submission changes it."""
    values = task.settings.model_dump(mode="json", exclude={"config"})
    path = folder / f"{task.command}-{digest_of([values])[:12]}.json"
    write_document(path, {"settings": values})
    required = [name for name, field in type(task.settings).model_fields.items() if field.is_required()]
    return [task.command, f"--config={path}", *(f"--{name.replace('_', '-')}={values[name]}" for name in required)]


def _submit(chains: Sequence[Chain], folder: Path, group: str) -> list[Queued]:
    """Each stage waits for the one before. Nothing waits for a verdict, so a failed gate hides no other."""
    queued: list[Queued] = []
    seen: list[Task] = []
    after: list[str] = []
    for chain in chains:
        for task in [*chain.stages, chain.verdict]:
            if task in seen:
                continue
            seen.append(task)
            # The same working directory keeps relative paths, and so run.json, as in a direct run.
            options = [f"--group={group}", f"--label={_label(task)}", f"--working-directory={Path.cwd()}", *after]
            command = [sys.executable, "-P", "-m", "projected_grpo", *arguments(task, folder)]
            number = _ask("add", *options, "--print-task-id", "--escape", "--", *command).strip()
            queued.append(Queued(number, _label(task), task is chain.verdict))
            if task is not chain.verdict:
                after = [f"--after={number}"]
    return queued


def _label(task: Task) -> str:
    values = dict(task.settings)
    subject = values.get("name") or (values.get("run") and values["run"].name)
    details = [subject] if subject else [values.get(name) for name in ("arm", "adapter", "loss", "control")]
    return " ".join(filter(None, [task.command, *details, *values.get("gates", ())]))


def _wait(queued: Sequence[Queued]) -> int:
    notice("Waiting. Ctrl-C stops the waiting, and the tasks go on.")
    status, verdicts = 0, []
    try:
        for task in progress(queued, "pueue"):
            _ask("wait", "--quiet", task.id)  # exits 0 even if the task failed
            result, output = _outcome(task)
            if task.is_verdict and result in ("Success", {"Failed": 1}):
                verdicts.append(output)
                status |= result != "Success"
            elif result != "Success":
                cause = (output.strip().splitlines() or [str(result)])[-1].removeprefix("error: ")
                kind = UserError if result == {"Failed": 2} else RunError
                raise kind(
                    f"task {task.id} ({task.label}) failed: {cause}; see `pueue log {task.id}`, then queue again"
                )
    finally:
        for output in verdicts:
            stdout.print(plain(output.rstrip()), soft_wrap=True)
    return status


def _outcome(task: Queued) -> tuple[Any, str]:
    # pueue's JSON can hold the submitter's whole environment, secrets included. Only these two fields leave here.
    entry = json.loads(_ask("log", "--json", *["--full"] * task.is_verdict, task.id)).get(task.id)
    if not entry:
        raise RunError(f"task {task.id} ({task.label}) was removed from pueue; queue again")
    result = entry["task"]["status"]["Done"]["result"]
    return result, entry["output"] if result == "Success" or "Failed" in result else ""


def _require_group(group: str) -> None:
    if _client("group").returncode:
        notice("No pueue daemon answers, so one is started; `pueue shutdown` stops it.")
        nowhere = subprocess.DEVNULL  # the daemon would hold a pipe open for ever
        subprocess.run(["pueued", "--daemonize"], stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)
        deadline = time.monotonic() + DAEMON_START_SECONDS
        while _client("group").returncode:
            if time.monotonic() > deadline:
                raise UserError("the pueue daemon did not start; run `pueued` to see why")
            time.sleep(0.1)
    groups = json.loads(_ask("group", "--json"))
    if group not in groups:
        raise UserError(f"--group {group}: pueue has no such group; add it with `pueue group add {group}`")
    if groups[group]["status"] == "Paused":
        notice(f"pueue's group {group} is paused; nothing runs until `pueue start --group {group}`.")


def _ask(*words: str) -> str:
    answer = _client(*words)
    if answer.returncode:
        cause = " ".join(answer.stderr.split())[:200]
        raise RunError(f"`pueue {words[0]}` failed ({cause}); see `pueue status`, then queue again")
    return answer.stdout


def _client(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["pueue", *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
