"""Landlock (which files) and seccomp (which system calls). Strict for checks, and loose for a reward's worker."""

import ctypes
import errno
import fcntl
import os
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from projected_grpo.sandbox import syscall_filter

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_FILE, MAKE_FILE, TRUNCATE = 1, 2, 4, 8, 1 << 5, 1 << 8, 1 << 14
SCOPE_SIGNALS, FIRST_VERSION_WITH_SCOPES = 2, 6
SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVILEGES = 1, 36, 38
RECEIVE_NOTIFICATION, SEND_RESPONSE = 0xC0502100, 0xC0182101

SYSTEM_PATHS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/bin", "/usr/bin", "/etc/ld.so.cache", "/dev/urandom")
PACKAGE = os.path.realpath(os.path.join(__file__, "..", ".."))  # holds the built-in problems' answers

_libc = ctypes.CDLL(None, use_errno=True)


def _call(what: str, function: str, *arguments: int | bytes) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


def _prctl(option: int, value: int) -> None:
    _call("prctl", "prctl", option, value, 0, 0, 0)


def readable_under(path: str, hidden: str) -> Iterator[tuple[str, int]]:
    """Rules that open `path` for reading, all but `hidden`. Landlock can only allow, so walk around it."""
    if path == hidden:
        return
    if not hidden.startswith(path + "/"):
        yield path, EXECUTE | READ_FILE | (READ_DIR if os.path.isdir(path) else 0)
        return
    yield path, READ_DIR
    for entry in os.scandir(path):
        if not entry.is_symlink():
            yield from readable_under(entry.path, hidden)


def _landlock_version() -> int:
    return _call("Landlock (Linux 5.13 or later)", "syscall", CREATE_RULESET, 0, 0, 1)


def _ruleset(rules: Iterable[tuple[str, int]], free: int = 0, scopes: int = 0) -> int:
    """Denies every access to files but the `free` kinds, and those that a rule allows under its path."""
    version = _landlock_version()
    handled = ((1 << {1: 13, 2: 14}.get(version, 15)) - 1) & ~free
    fields = struct.pack("QQQ", handled, 0, scopes if version >= FIRST_VERSION_WITH_SCOPES else 0)
    ruleset = _call("Landlock", "syscall", CREATE_RULESET, fields, len(fields), 0)
    for path, access in rules:
        with suppress(FileNotFoundError, PermissionError):
            target = os.open(path, os.O_PATH)
            _call("Landlock", "syscall", ADD_RULE, ruleset, 1, struct.pack("=Qi", access & handled, target), 0)
            os.close(target)
    return ruleset


def _is_supported() -> bool:
    return sys.platform == "linux" and os.uname().machine in syscall_filter.ARCHITECTURES and sys.maxsize > 2**32


def can_limit_writes() -> bool:
    try:
        return _is_supported() and _landlock_version() > 0
    except OSError:
        return False


def limit_writes(paths: Sequence[str]) -> None:
    """For good, and for its children too. From Linux 6.12 it also keeps their signals among themselves."""
    to_a_file, everything = WRITE_FILE | TRUNCATE, -1
    rules = [(path, everything if os.path.isdir(path) else to_a_file) for path in (*paths, os.devnull)]
    rules.append(("/dev/shm", to_a_file | MAKE_FILE | REMOVE_FILE))  # multiprocessing makes its locks there
    ruleset = _ruleset(rules, EXECUTE | READ_FILE | READ_DIR, SCOPE_SIGNALS)
    _prctl(SET_NO_NEW_PRIVILEGES, 1)
    _call("Landlock", "syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def shield_from_signals(process: int, group: int) -> None:
    """From this process and its children, where the system has seccomp."""
    if _is_supported():
        machine = os.uname().machine
        program = syscall_filter.without_signals_to(machine, (process, -group, -1))
        buffer = ctypes.create_string_buffer(program)
        fields = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
        with suppress(OSError):
            _prctl(SET_NO_NEW_PRIVILEGES, 1)
            _call("seccomp", "syscall", syscall_filter.SECCOMP[machine], 1, 0, fields)


class Confinement:
    """Prepared once by the fork server, and entered by each child."""

    def __init__(self, scratch: str, landlock: bool, seccomp: bool) -> None:
        machine = os.uname().machine
        if not _is_supported():
            raise OSError(errno.ENOSYS, f"Landlock and seccomp need 64-bit Linux, not {sys.platform} on {machine}")
        self.landlock, self.seccomp = landlock, seccomp
        if landlock:
            self._prepare_landlock(scratch)
        if seccomp:
            self._prepare_seccomp(machine)
        _prctl(SET_NO_NEW_PRIVILEGES, 1)

    def _prepare_landlock(self, scratch: str) -> None:
        roots = {*SYSTEM_PATHS, *sys.path, sys.executable, os.path.join(sys.base_prefix, "lib")}
        rules = [rule for root in roots for rule in readable_under(os.path.realpath(root), PACKAGE)]
        rules.append((os.devnull, READ_FILE | WRITE_FILE | TRUNCATE))
        rules.append((scratch, READ_FILE | READ_DIR | WRITE_FILE | MAKE_FILE | REMOVE_FILE | TRUNCATE))
        self._ruleset = _ruleset(rules)

    def _prepare_seccomp(self, machine: str) -> None:
        program = syscall_filter.build(machine)
        self._program = ctypes.create_string_buffer(program)
        self._filter = struct.pack("HP", len(program) // 8, ctypes.addressof(self._program))
        self._seccomp = syscall_filter.SECCOMP[machine]
        # What a check leaves behind becomes the server's to reap. Without seccomp it could leave its group, and last.
        _prctl(SET_CHILD_SUBREAPER, 1)

    def enter(self) -> int | None:
        """Confine this process for good. Returns the descriptor on which its requests to start a task arrive."""
        _prctl(SET_PARENT_DEATH_SIGNAL, 9)
        _call("capset", "capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # root keeps none of its powers
        if self.landlock:
            _call("Landlock", "syscall", RESTRICT_SELF, self._ruleset, 0)
        if not self.seccomp:
            return None
        try:
            return _call("seccomp", "syscall", self._seccomp, 1, 8, self._filter)
        except OSError:
            # Some containers hold the one listener that a process may have. Without it no task can start at all.
            _call("seccomp", "syscall", self._seccomp, 1, 0, self._filter)
            return None


def answer_task_request(listener: int, allow: bool) -> None:
    """Let one fork or thread start, or fail it. RLIMIT_NPROC would spare root and count the user's other work."""
    with suppress(OSError):  # the asker may have died meanwhile
        request = bytearray(80)
        fcntl.ioctl(listener, RECEIVE_NOTIFICATION, request)
        response = struct.pack("qiI", 0, 0 if allow else -errno.EAGAIN, allow)
        fcntl.ioctl(listener, SEND_RESPONSE, bytes(request[:8]) + response)
