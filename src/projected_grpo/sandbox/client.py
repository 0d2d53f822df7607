"""Runs checks in the children of a warm fork server, confined by Landlock and seccomp.

Not covered: faults in the kernel, side channels, and the names and sizes of files, which stay visible.
Unconfined, a check gets whichever of the two layers the system has, and the limits on time, memory and file size.
"""

import functools
import importlib.util
import json
import marshal
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from projected_grpo.errors import RunError
from projected_grpo.sandbox.checks import PASSED

# The wall limit is there for sleepers alone; it is wide so that a busy machine changes no verdict.
WALL_SECONDS = 20.0
WALL_SECONDS_PER_CPU_SECOND = 10.0

LAYERS = {"Landlock": "your files", "seccomp": "your network and processes"}  # and what each keeps out of reach

# Stands in for the package, so that the server needs neither site-packages nor what `__init__` imports.
_START_SERVER = """\
import sys
package = sys.modules["projected_grpo"] = type(sys)("projected_grpo")
package.__path__ = [sys.argv[1]]
from projected_grpo.sandbox.fork_server import main
main()"""


@dataclass(frozen=True)
class Outcome:
    facts: dict[str, Any]  # reported before any untrusted code ran
    result: bytes  # untrusted; empty or cut short if the check failed
    exit_code: int

    @property
    def passed(self) -> bool:
        return self.result == PASSED.encode()


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("check"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


class Sandbox:
    """One fork server, which runs one check at a time."""

    def __init__(self, confined: bool = True, without: Collection[str] = ()) -> None:
        """Unless `confined`, it also does without the layers that the system lacks."""
        left_out = [*without, *(() if confined else missing_layers())]
        self._scratch = Path(tempfile.gettempdir()).resolve() / f"projected-grpo-check-{uuid.uuid4().hex}"
        self._request, self._result = _nameless_file(), _nameless_file()
        self._in_use = threading.Lock()
        files = (self._request.fileno(), self._result.fileno())
        library = importlib.util.find_spec("sortedcontainers")
        arguments = (
            Path(__file__).parents[1],
            self._scratch,
            *files,
            ",".join(left_out),
            Path(library.origin).parents[1] if library and library.origin else "",
        )
        environment = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "TMPDIR": str(self._scratch), "PATH": os.defpath}
        if "LD_LIBRARY_PATH" in os.environ:  # some interpreters do not start without it
            environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self._server = subprocess.Popen(
            [sys.executable, "-SsPB", "-c", _START_SERVER, *map(str, arguments)],  # -I would ignore the hash seed
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            pass_fds=files,
            start_new_session=True,  # it outlives a signal to our group, sees its stdin close, and cleans up
        )
        assert self._server.stdin and self._server.stdout
        self._orders, self._reports = self._server.stdin, self._server.stdout

    def run(self, check: str, cpu_seconds: float, **arguments: Any) -> Outcome:
        """Run one of `checks.CHECKS`. Raises RunError only for faults of the sandbox itself."""
        with self._in_use:
            heard: dict[str, Any] = {}
            for file in (self._request, self._result):
                file.seek(0)
                file.truncate()
            self._request.write(marshal.dumps({"check": check, **arguments}))
            wall_seconds = WALL_SECONDS + WALL_SECONDS_PER_CPU_SECOND * cpu_seconds
            with suppress(BrokenPipeError, ValueError):  # a dead or closed server shows below
                os.write(self._orders.fileno(), f"{cpu_seconds} {wall_seconds}\n".encode())
            while "ended" not in heard and (line := self._reports.readline()):
                heard |= json.loads(line)
            if "ended" not in heard and "group" in heard:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(heard["group"], signal.SIGKILL)
            if "fault" in heard:
                raise SandboxFault(heard["fault"])
            if "ended" not in heard or "started" not in heard or heard["killed_from_outside"]:
                raise SandboxFault("a worker died, perhaps for lack of memory")
            self._result.seek(0)
            return Outcome(heard.get("facts", {}), self._result.read(), heard["exit_code"])

    def stop(self) -> None:
        """End the server and any check that is running. Safe from another thread."""
        with suppress(BrokenPipeError, ValueError):
            os.write(self._orders.fileno(), b"\n")  # a forked copy of this process may be holding the pipe open
        self._orders.close()

    def close(self) -> None:
        self.stop()
        self._server.wait()
        with self._in_use:
            for file in (self._reports, self._request, self._result):
                file.close()
        shutil.rmtree(self._scratch, ignore_errors=True)  # left only by a server that was killed


class SandboxFault(RunError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the grader failed ({cause}); rerun the command, and see `projected-grpo doctor`")
        self.cause = cause


def confinement_problem() -> str | None:
    """Why graded code cannot be wholly confined on this system; None if it can."""
    return "; ".join(dict.fromkeys(missing_layers().values())) or None


@functools.cache
def missing_layers() -> dict[str, str]:
    """The layers that do not work on this system, each with the cause. Found by trying."""
    if _fault(without=()) is None:
        return {}
    return {layer: cause for layer in LAYERS if (cause := _fault(without=LAYERS.keys() - {layer}))}


def _fault(without: Collection[str]) -> str | None:
    sandbox = Sandbox(without=without)
    try:
        sandbox.run("answers", 10, code="", setup="", calls=[])
    except SandboxFault as fault:
        return fault.cause
    finally:
        sandbox.close()
    return None
