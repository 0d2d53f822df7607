"""Makes a fork stand alone: it shares no open file, connection or memory with its parent, and has its own threads."""

import builtins
import ctypes
import fcntl
import gc
import io
import logging
import mmap
import multiprocessing
import os
import selectors
import socket
import stat
import sys
import tempfile
import threading
from asyncio.selector_events import BaseSelectorEventLoop
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

MAX_COPIED_BYTES = 2**24  # shared memory that is larger, such as Ray's object store, becomes read-only
MAP_FIXED = 0x10


def stand_alone(folder: str, writable: Sequence[Path], kept: int) -> None:
    """Call it first thing after the fork. Only the descriptor `kept` still leads to the parent."""
    gc.freeze()  # the parent's garbage is not ours to finalize
    os.setsid()
    _replace_descriptors(writable, kept)
    if sys.platform == "linux":
        _unshare_memory()
    sys.stdout = sys.stderr = open(os.devnull, "w", errors="replace")  # noqa: SIM115
    logging.disable()
    builtins.open = io.open = _open_or_discard
    tempfile.tempdir = os.environ["TMPDIR"] = folder
    multiprocessing.current_process()._config.pop("tempdir", None)  # type: ignore[attr-defined]
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP would wait for the parent's threads
    _renew_at_first_use(ThreadPoolExecutor, ["submit"], _renew_threads)
    _renew_at_first_use(ProcessPoolExecutor, ["submit"], _renew_processes)
    _renew_at_first_use(BaseSelectorEventLoop, ["run_until_complete", "call_soon_threadsafe"], _renew_loop)


def _replace_descriptors(writable: Sequence[Path], kept: int) -> None:
    """None is closed, since the object that holds its number would then reach whatever is opened next."""
    inherited = {}
    for number in {0, 1, 2, *map(int, os.listdir("/dev/fd"))} - {kept}:
        with suppress(OSError):  # the listing's own is closed by now
            inherited[number] = os.fstat(number).st_mode, fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
    null = os.open(os.devnull, os.O_RDWR)
    hung_up, far_end = socket.socketpair()  # HTTP clients take it for a connection that the server closed
    far_end.shutdown(socket.SHUT_WR)
    far_end.detach()
    for number, (kind, access) in inherited.items():
        other = null
        if number > 2 and stat.S_ISSOCK(kind):
            other = hung_up.fileno()
        elif number > 2 and stat.S_ISREG(kind) and access != os.O_WRONLY:
            with suppress(OSError):
                other = _reopened(number, access, writable)
        elif number > 2 and access == os.O_RDONLY and not stat.S_ISFIFO(kind):  # a folder, or /dev/urandom
            continue
        os.dup2(other, number, inheritable=number <= 2)
        if other not in (null, hung_up.fileno()):
            os.close(other)
    hung_up.close()


def _reopened(number: int, access: int, writable: Sequence[Path]) -> int:
    """The same file at the same place, with a position of its own."""
    if sys.platform == "darwin":
        path = os.fsdecode(fcntl.fcntl(number, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    else:
        path = f"/proc/self/fd/{number}"
    may_write = any(map(Path(path).resolve().is_relative_to, writable))
    appends = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_APPEND
    other = os.open(path, access | appends if may_write else os.O_RDONLY)
    os.lseek(other, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
    return other


def _unshare_memory() -> None:
    """Such as a `multiprocessing.Value`, its lock, or a file mapped for writing."""
    libc = ctypes.CDLL(None)
    shared = [line.split()[0] for line in Path("/proc/self/maps").read_bytes().splitlines() if b" rw-s " in line]
    for addresses in shared:
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        place = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
        libc.mprotect(*place, mmap.PROT_READ)
        if end - start <= MAX_COPIED_BYTES:
            with suppress(OSError), open("/proc/self/mem", "rb") as memory:  # fails where a plain read would crash
                content = os.pread(memory.fileno(), end - start, start)
                flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_FIXED
                libc.mmap(*place, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0))
                ctypes.memmove(start, content, len(content))


def _open_or_discard(file: Any, mode: str = "r", *args: Any, _open: Any = open, **kwargs: Any) -> Any:
    """So that code which appends to a log works, and leaves the log as it is."""
    try:
        return _open(file, mode, *args, **kwargs)
    except PermissionError:
        if "a" not in mode or "+" in mode:
            raise
        return _open(os.devnull, mode, *args, **kwargs)


def _renew_at_first_use(kind: type, methods: Sequence[str], renew: Callable[[Any], None]) -> None:
    """For the instances that the parent made. Searching the heap for them would copy most of it."""
    ours: WeakSet[Any] = WeakSet()
    lock = threading.RLock()

    def wrap(name: str) -> None:
        method = getattr(kind, name)

        def wrapped(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            with lock:
                if self not in ours:
                    ours.add(self)
                    if name != "__init__":
                        renew(self)
            return method(self, *args, **kwargs)

        setattr(kind, name, wrapped)

    for name in ("__init__", *methods):
        wrap(name)


def _renew_threads(pool: Any) -> None:
    blank = vars(ThreadPoolExecutor())
    vars(pool).update({name: blank[name] for name in ("_threads", "_work_queue", "_idle_semaphore", "_shutdown_lock")})


def _renew_processes(pool: Any) -> None:
    ProcessPoolExecutor.__init__(pool, pool._max_workers, pool._mp_context, pool._initializer, pool._initargs)


def _renew_loop(loop: Any) -> None:
    """It stays the same object, since semaphores and clients are bound to it. The parent's tasks do not go on."""
    if loop.is_closed():
        return
    watched, loop._selector = list(loop._selector.get_map().values()), selectors.DefaultSelector()
    for key in watched:
        with suppress(OSError):  # a pipe, which is /dev/null by now
            loop._selector.register(key.fd, key.events, key.data)
    loop._close_self_pipe()
    loop._make_self_pipe()
    loop._ready.clear()
    loop._scheduled.clear()
    if loop.is_running():  # on a thread of the parent's
        loop._thread_id = None
        threading.Thread(target=loop.run_forever, daemon=True).start()
