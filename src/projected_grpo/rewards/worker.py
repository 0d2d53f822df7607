"""Calls a reward in a confined fork of this process, so that nothing it does there reaches the trainer.

A fork has the reward as it is now. A pickle would lose its module's state, and fail on its locks and clients.
"""

import io
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Literal, NoReturn

import psutil
from rich.console import Console

from projected_grpo import terminal
from projected_grpo.errors import RunError, UserError
from projected_grpo.rewards.calling import RewardFault, UserFunction
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.signatures import log_nothing
from projected_grpo.sandbox.confinement import can_limit_writes, limit_writes, shield_from_signals
from projected_grpo.sandbox.forked import stand_alone
from projected_grpo.time_limit import between_calls

Isolation = Literal["confined", "unconfined", "none"]
CALLS_PER_FORK = 100  # a reward that counts its calls gets no further ahead of the trainer's copy
SLOW_START_SECONDS = 0.1  # a reward whose first call takes this much longer loads something, and keeps its fork
POLL_SECONDS = 0.1
HOW_TO_ALLOW = "if it must write outside its temporary folder, name the place in writable= or --writable"
_DENIED = re.compile("Permission denied|Bad file descriptor|readonly database|unable to open database|disk I/O error")
_NEEDS_THE_GPU = re.compile("in forked subprocess|CUDA error: initialization error")
# Its input ends when this process does, however that happens.
_CLEAN_UP = 'read _; kill -9 "-$1"; rm -rf "$2"'


class WorkerFault(RewardFault):
    """Its traceback stayed in the worker, so it carries its kind."""

    kind = ""


class Worker:
    def __init__(self, functions: Sequence[UserFunction], writable: Sequence[str | Path] = ()) -> None:
        paths = [writable] if isinstance(writable, str | Path) else writable
        self._functions, self._writable = functions, [Path(path).expanduser().resolve() for path in paths]
        for path in self._writable:
            if not path.exists():
                raise UserError(f"writable: {path} does not exist; create it, or name the folder that will hold it")
        self.isolation: Isolation = "confined" if can_limit_writes() else "unconfined"
        self._fork: _Fork | None = None
        self._used: set[UserFunction] = set()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Worker, (self._functions, self._writable)

    def stop(self) -> None:
        """The next grading sees the reward as it is then."""
        with self._lock:
            if self._fork:
                self._fork.end()

    def give_up(self, cause: str) -> None:
        """From now on, grade in this process."""
        self.isolation = "none"
        terminal.notice_once(f"The reward cannot run in a worker ({cause}), so extra gradings run in this process.")

    def attempt(self, function: UserFunction, answers: Sequence[Answer], seconds: float) -> list[float | None]:
        """As `function.attempt`. Its death or hang is a fault too."""
        with self._lock:
            is_first = function not in self._used
            self._used.add(function)
            if self.isolation != "none":
                try:
                    return self._in_a_fork(function, answers, seconds)
                except RewardFault as fault:
                    # Later on, the caller counts on a worker, and may be sending what must not run here.
                    if not (is_first and _NEEDS_THE_GPU.search(fault.what)):
                        raise
                    self.give_up(fault.what)
                except OSError as error:
                    if not is_first:
                        raise RunError(f"the reward's worker could not start ({error}); rerun the command") from error
                    self.give_up(str(error))
        return function.attempt(answers, seconds)

    def _in_a_fork(self, function: UserFunction, answers: Sequence[Answer], seconds: float) -> list[float | None]:
        if self.isolation == "unconfined":
            terminal.notice_once("This system lacks Landlock, so the reward's worker can change your files.")
        index, fork = self._functions.index(function), self._fork
        state = [dict(getattr(each.passed.get("trainer_state"), "__dict__", {})) for each in self._functions]
        try:
            reply = fork.ask(index, answers, seconds) if fork and fork.can_go_on(state) else None
            if reply is None:  # a new fork inherits its first batch, which therefore needs no pickling
                if fork:
                    fork.end()
                self._fork = fork = _Fork(self, state, index, answers)
                reply = fork.reply(index, seconds)
        except BaseException:  # after Ctrl-C, it would be one reply behind
            if fork:
                fork.end()
            raise
        for line in reply.get("notices", ()):
            terminal.notice_once(line)
        if "error" in reply:
            raise (RunError if reply["is_ours"] else UserError)(reply["error"])
        if "what" in reply:
            fault = WorkerFault(function.name, reply["what"], reply["remedy"], answers, reply.get("hung", False))
            fault.kind = reply.get("kind") or f"{function.name} {'hung' if fault.hung else fault.what}"
            raise fault
        return list(reply["scores"])

    def serve(self, line: Connection, folder: str, index: int, answers: Sequence[Answer]) -> NoReturn:
        """The fork's whole life. It replies in JSON, since a reply that the reward ran may have taken it over."""
        try:
            process, trainer, group = os.getpid(), os.getppid(), os.getpgrp()
            try:
                stand_alone(folder, self._writable, line.fileno())
                shield_from_signals(trainer, group)
                if self.isolation == "confined":
                    limit_writes([folder, *map(str, self._writable)])
            except Exception as error:
                cause = f"the reward's worker could not start ({error!r}); see `projected-grpo doctor`"
                line.send_bytes(json.dumps({"error": cause, "is_ours": True}).encode())
                raise
            for function in self._functions:
                function.passed = function.passed | dict.fromkeys(("log_metric", "log_extra"), log_nothing)
            notices = io.StringIO()
            terminal.stderr = Console(file=notices, markup=False, highlight=False, emoji=False, color_system=None)
            while True:
                reply = _graded(self._functions[index], answers) | {"notices": notices.getvalue().splitlines()}
                if os.getpid() != process:  # the reward forked
                    break
                line.send_bytes(json.dumps(reply).encode())
                index, answers = _next_batch(line)
        finally:
            os._exit(1)


def _next_batch(line: Connection) -> Any:
    try:
        return pickle.loads(line.recv_bytes())
    except Exception:  # such as a class that was defined after the fork
        line.send_bytes(json.dumps({"unread": True}).encode())
        raise


def _graded(function: UserFunction, answers: Sequence[Answer]) -> dict[str, Any]:
    started = time.perf_counter()
    try:
        return {"scores": function.attempt(answers, None), "seconds": time.perf_counter() - started}
    except RewardFault as fault:
        what = f"{fault.what} ({HOW_TO_ALLOW})" if _DENIED.search(fault.what) else fault.what
        return {"what": what, "remedy": fault.remedy, "kind": fault.kind}
    except (RunError, UserError) as error:
        return {"error": str(error), "is_ours": isinstance(error, RunError)}


class _Fork:
    """The parent's end of one process."""

    def __init__(self, worker: Worker, state: object, index: int, answers: Sequence[Answer]) -> None:
        self._state, self._parent, self._calls = state, os.getpid(), 0
        self._first_seconds: dict[int, float] = {}  # of each function
        self._started_slowly = False
        self._line, theirs = Pipe()
        folder = tempfile.mkdtemp(prefix="projected-grpo-reward-")
        try:
            with between_calls():
                self._process = os.fork()
        except BaseException:
            os.rmdir(folder)
            raise
        if self._process == 0:
            worker.serve(theirs, folder, index, answers)
        theirs.close()
        command = ["/bin/sh", "-c", _CLEAN_UP, "sh", str(self._process), folder]
        quiet = subprocess.DEVNULL
        cleaner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True)
        self.end = weakref.finalize(self, _end, self._parent, self._process, folder, cleaner)

    def can_go_on(self, state: object) -> bool:
        if not self.end.alive or self._parent != os.getpid() or state != self._state or self._line.poll():
            return False
        return self._calls < CALLS_PER_FORK or self._started_slowly

    def ask(self, index: int, answers: Sequence[Answer], seconds: float) -> dict[str, Any] | None:
        """None if the batch does not reach it, as when a column cannot be pickled."""
        try:
            self._line.send_bytes(pickle.dumps((index, answers)))
        except Exception:
            return None
        reply = self.reply(index, seconds)
        return None if "unread" in reply else reply

    def reply(self, index: int, seconds: float) -> dict[str, Any]:
        self._calls += 1
        deadline = time.monotonic() + seconds
        while not self._line.poll(POLL_SECONDS) and not _has_ended(self._process):  # its children hold the line too
            if time.monotonic() > deadline:
                self.end()
                remedy = "mend it, or raise --reward-seconds"
                return {"what": f"is still running after {seconds:.3g} s", "remedy": remedy, "hung": True}
        with suppress(EOFError, OSError, ValueError):
            if self._line.poll():
                reply: dict[str, Any] = json.loads(self._line.recv_bytes())
                if "seconds" in reply:
                    first = self._first_seconds.setdefault(index, reply["seconds"])
                    self._started_slowly |= first - reply["seconds"] > SLOW_START_SECONDS
                return reply
        code = self.end() or 0
        how = f"exit status {code}" if code >= 0 else f"signal {-code}"
        return {"what": f"ended its process with {how}", "remedy": "run replies in another process, as run_python does"}


def _has_ended(process: int) -> bool:
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _end(parent: int, process: int, folder: str, cleaner: "subprocess.Popen[bytes]") -> int:
    """Returns the exit code."""
    status = 0
    if os.getpid() == parent:
        for kill in (os.kill, os.killpg):  # it may not have its own group yet
            with suppress(ProcessLookupError, PermissionError):
                kill(process, signal.SIGKILL)
        with suppress(ChildProcessError):
            status = os.waitpid(process, 0)[1]
        shutil.rmtree(folder, ignore_errors=True)
        with cleaner:
            cleaner.kill()
    return os.waitstatus_to_exitcode(status)
