"""Chains of tasks as dependent tasks of pueue 4, through its own client."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from projected_grpo.errors import RunError, UserError
from projected_grpo.files import digest_of
from projected_grpo.probe.tasks import Task, without_repeats
from projected_grpo.records import write_document
from projected_grpo.terminal import notice, plain, progress, stdout
from projected_grpo.train.runs.layout import QUEUE

HOW_TO_GET = "install pueue 4 with `conda install -c conda-forge pueue` or `cargo install --locked pueue`"
DAEMON_START_SECONDS = 20
VERDICTS = ("uat", "summary")  # the commands with which a chain ends


def run_queued(tasks: Sequence[Task], out: Path, group: str, wait: bool) -> int:
    """Returns the exit status: with `wait`, the one that the chains would give if they ran here."""
    require_pueue()
    _require_group(group)
    queued = _submit(tasks, out / QUEUE, group)
    for number, task in queued.items():
        stdout.print(f"{number}\t{_label(task)}", soft_wrap=True)
    if wait:
        return _wait(queued)
    verdicts = " ".join(number for number, task in queued.items() if task.command in VERDICTS)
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


def _submit(tasks: Sequence[Task], folder: Path, group: str) -> dict[str, Task]:
    """By pueue's id. Each waits for the stage before. Nothing waits for a verdict, so a failed gate hides no other."""
    queued, after = dict[str, Task](), list[str]()
    for task in without_repeats(tasks):
        # The same working directory keeps relative paths, and so run.json, as in a direct run.
        options = [f"--group={group}", f"--label={_label(task)}", f"--working-directory={Path.cwd()}", *after]
        command = [sys.executable, "-P", "-m", "projected_grpo", *arguments(task, folder)]
        number = _ask("add", *options, "--print-task-id", "--escape", "--", *command).strip()
        queued[number] = task
        if task.command not in VERDICTS:
            after = [f"--after={number}"]
    return queued


def _label(task: Task) -> str:
    values = dict(task.settings)
    subject = values.get("name") or (values.get("run") and values["run"].name)
    details = [subject] if subject else [values.get(name) for name in ("arm", "adapter", "loss", "control")]
    return " ".join(filter(None, [task.command, *details, *values.get("gates", ())]))


def _wait(queued: dict[str, Task]) -> int:
    notice("Waiting. Ctrl-C stops the waiting, and the tasks go on.")
    status, verdicts = 0, []
    try:
        for number, task in progress(list(queued.items()), "pueue"):
            _ask("wait", "--quiet", number)  # exits 0 even if the task failed
            result, output = _outcome(number, task)
            if task.command in VERDICTS and result in ("Success", {"Failed": 1}):
                verdicts.append(output)
                status |= result != "Success"
            elif result != "Success":
                cause = (output.strip().splitlines() or [str(result)])[-1].removeprefix("error: ")
                kind = UserError if result == {"Failed": 2} else RunError
                raise kind(
                    f"task {number} ({_label(task)}) failed: {cause}; see `pueue log {number}`, then queue again"
                )
    finally:
        for output in verdicts:
            stdout.print(plain(output.rstrip()), soft_wrap=True)
    return status


def _outcome(number: str, task: Task) -> tuple[Any, str]:
    # pueue's JSON can hold the submitter's whole environment, secrets included. Only these two fields leave here.
    whole = ["--full"] if task.command in VERDICTS else []
    entry = json.loads(_ask("log", "--json", *whole, number)).get(number)
    if not entry:
        raise RunError(f"task {number} ({_label(task)}) was removed from pueue; queue again")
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
