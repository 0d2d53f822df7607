"""A light, warm interpreter that forks one limited child for each check. Uses the standard library alone.

A line on stdin starts a check, and JSON lines on stdout report on it. The request and the result travel in two
files that only the child reads or writes, so no check finds an earlier one's data in its memory.
"""

import gc
import importlib
import json
import marshal
import math
import os
import random
import resource
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from projected_grpo.sandbox import checks
from projected_grpo.sandbox.confinement import Confinement, answer_task_request

MEMORY_BYTES = 2**30
FILE_BYTES = 16 * 2**20  # of any one file, the result included
SCRATCH_BYTES = 64 * 2**20
MAX_TASKS = 4  # processes and threads that a check may start
MAX_OPEN_FILES = 32
RECURSION_LIMIT = 25_000  # a call through a cache or another decorator counts twice
STACK_BYTES = 120 * 2**20  # Linux leaves 128 MiB free below the stack
POLL_SECONDS = 0.05
WARM_MODULES = ("bisect", "datetime", "functools", "heapq", "itertools", "operator", "string", "typing")


def report(**fields: Any) -> None:
    os.write(1, json.dumps(fields).encode() + b"\n")


def set_limits(cpu_seconds: float) -> None:
    limits = {
        resource.RLIMIT_CPU: math.ceil(cpu_seconds) + 1,  # for code that disarms the timer below
        resource.RLIMIT_FSIZE: FILE_BYTES,
        resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }
    if sys.platform != "darwin":  # which refuses this limit
        limits[resource.RLIMIT_AS] = MEMORY_BYTES
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


class Server:
    def __init__(self, scratch: str, request_file: int, result_file: int, left_out: str) -> None:
        self.scratch, self.request_file, self.result_file = scratch, request_file, result_file
        landlock, self.seccomp = "Landlock" not in left_out, "seccomp" not in left_out
        self.confinement = Confinement(scratch, landlock, self.seccomp) if landlock or self.seccomp else None
        self.from_child, self.to_server = socket.socketpair()
        self.child_ended, wake = os.pipe()
        self.highest_file = max(request_file, result_file, wake) + 2  # the child opens two more
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        gc.freeze()  # so that a child's collector does not copy the server's pages
        while order := os.read(0, 256).split():
            cpu_seconds, wall_seconds = map(float, order)
            if (child := os.fork()) == 0:
                self.be_the_child(cpu_seconds)
            try:
                exit_code, killed_from_outside = self.watch(child, cpu_seconds, wall_seconds)
            finally:
                self.clean_up(child)
            report(ended=True, exit_code=exit_code, killed_from_outside=killed_from_outside)

    def be_the_child(self, cpu_seconds: float) -> NoReturn:
        try:
            try:
                request = self.enter_sandbox(cpu_seconds)
            except Exception as error:
                report(fault=getattr(error, "strerror", None) or repr(error))
                raise
            report(started=True)
            facts, run = checks.prepare(**request)
            report(facts=facts)
            os.dup2(0, 1)  # untrusted code runs from here on, and can no longer report
            with open(self.result_file, "wb") as result:
                process = os.getpid()
                text = run()
                if os.getpid() == process:  # a forked copy stays silent
                    result.write(text.encode())
        finally:
            os._exit(0)

    def enter_sandbox(self, cpu_seconds: float) -> dict[str, Any]:
        os.setpgid(0, 0)
        report(group=os.getpid())
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        request: dict[str, Any] = marshal.loads(os.pread(self.request_file, os.fstat(self.request_file).st_size, 0))
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 2)
        set_limits(cpu_seconds)
        if self.confinement and (listener := self.confinement.enter()) is not None:
            socket.send_fds(self.to_server, [b"."], [listener])
        self.result_file = os.dup2(self.result_file, checks.RESULT_FILE)
        os.closerange(4, self.highest_file + 1)
        random.seed(0)
        sys.setrecursionlimit(RECURSION_LIMIT)
        return request

    def watch(self, child: int, cpu_seconds: float, wall_seconds: float) -> tuple[int, bool]:
        """Waits until the child ends or oversteps. Its exit code, and whether the OOM killer or the like ended it."""
        deadline, tasks, listeners = time.monotonic() + wall_seconds, 0, []
        events = select.poll()
        for source in (0, self.child_ended, self.from_child.fileno()):
            events.register(source, select.POLLIN)
        try:
            while time.monotonic() < deadline and self.scratch_bytes() <= SCRATCH_BYTES:
                for source, event in events.poll(POLL_SECONDS * 1000):
                    if source == 0:  # the grader has closed or died
                        sys.exit()
                    elif source == self.child_ended:
                        os.read(source, 4096)
                    elif source == self.from_child.fileno():
                        listeners += socket.recv_fds(self.from_child, 1, 1)[1]
                        events.register(listeners[-1], select.POLLIN)
                    elif event & select.POLLIN:
                        tasks += 1
                        answer_task_request(source, allow=tasks <= MAX_TASKS)
                    else:
                        events.unregister(source)
                ended, status, usage = os.wait4(child, os.WNOHANG)
                if ended:
                    could_kill_itself = not self.seccomp or tasks > 0
                    overran = usage.ru_utime + usage.ru_stime >= cpu_seconds
                    exit_code = os.waitstatus_to_exitcode(status)
                    killed = exit_code in (-signal.SIGKILL, -signal.SIGTERM)
                    return exit_code, killed and not (overran or could_kill_itself)
            return -signal.SIGKILL, False
        finally:
            for listener in listeners:
                os.close(listener)

    def scratch_bytes(self) -> int:
        total = 0
        for name in os.listdir(self.scratch):
            with suppress(FileNotFoundError):
                total += max(os.lstat(os.path.join(self.scratch, name)).st_size, 2**16)  # empty files count too
        return total

    def clean_up(self, child: int) -> None:
        with suppress(ProcessLookupError, PermissionError, ChildProcessError):
            if os.waitpid(child, os.WNOHANG)[0] == 0:
                os.kill(child, signal.SIGKILL)  # it may not have its own group yet
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)
        with suppress(ChildProcessError):
            while True:
                os.wait()
        for folder, subfolders, files in os.walk(self.scratch, topdown=False):
            for name in (*files, *subfolders):
                path = os.path.join(folder, name)
                (os.rmdir if name in subfolders and not os.path.islink(path) else os.unlink)(path)


def warm_up(sortedcontainers_folder: str) -> None:
    for name in WARM_MODULES:
        importlib.import_module(name)
    if sortedcontainers_folder:  # LeetCode offers it, so its solutions import it
        sys.path.append(sortedcontainers_folder)
        importlib.import_module("sortedcontainers")
        sys.path.pop()


def main() -> None:
    scratch, request_file, result_file, left_out, sortedcontainers_folder = sys.argv[2:]
    del sys.argv[1:]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the clean-up runs
    warm_up(sortedcontainers_folder)
    with suppress(ValueError, OSError):  # the system's hard limit may be lower
        resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, resource.getrlimit(resource.RLIMIT_STACK)[1]))
    try:
        os.mkdir(scratch, 0o700)
        try:
            os.chdir(scratch)
            Server(scratch, int(request_file), int(result_file), left_out).serve()
        finally:
            os.rmdir(scratch)
    except OSError as error:
        with suppress(BrokenPipeError):
            report(ended=True, fault=error.strerror)
