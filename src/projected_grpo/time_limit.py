"""Stops a user's code that does not come back, and knows when none is running."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

AGAIN_SECONDS = 0.25  # for code that catches everything
PATIENCE_SECONDS = 60.0  # with calls on other threads, one of which may be waiting for us
POLL_SECONDS = 0.002
_deadlines: list[float] = []
_callers: list[int] = []  # the threads that are in a user's code
_lock, _entrance = threading.Lock(), threading.Lock()


class TimeUp(BaseException):
    """Not an Exception, so that a retry loop in the user's code cannot swallow it."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Only the main thread gets signals, so any other runs without a limit."""
    with _entrance:
        _callers.append(threading.get_ident())
    try:
        with _interrupted_after(seconds):
            yield
    finally:
        _callers.remove(threading.get_ident())


@contextmanager
def between_calls() -> Iterator[None]:
    """Waits until no other thread is in a `time_limit`. A fork made meanwhile would find its locks held for ever."""
    with _entrance:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while set(_callers) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        yield


@contextmanager
def _interrupted_after(seconds: float | None) -> Iterator[None]:
    """SIGALRM stays free, since math-verify and many graders set their own.

    A thread wakes code that sleeps, and the kernel's CPU timer stops code that never lets a thread run, such as a
    regular expression.
    """
    if not seconds or threading.current_thread() is not threading.main_thread():
        yield
        return
    deadline, is_running, was_stopped = time.monotonic() + seconds, True, False

    def interrupt(*_: object) -> None:
        nonlocal was_stopped
        if is_running and time.monotonic() >= deadline:  # on several cores, CPU time runs ahead
            was_stopped = True
            raise TimeUp

    _start_waker(os.getpid())
    handler = signal.signal(signal.SIGPROF, interrupt)
    timer = signal.setitimer(signal.ITIMER_PROF, seconds, AGAIN_SECONDS)
    _deadlines.append(deadline)
    try:
        yield
    finally:
        is_running = False
        with _lock:
            _deadlines.pop()
        signal.setitimer(signal.ITIMER_PROF, *timer)
        signal.signal(signal.SIGPROF, handler)
    if was_stopped:
        raise TimeUp


@cache
def _start_waker(process: int) -> None:
    """One for each process, since a fork leaves threads behind."""

    def wake() -> None:
        while True:
            time.sleep(AGAIN_SECONDS)
            with _lock:
                if _deadlines and time.monotonic() >= _deadlines[-1]:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGPROF)

    threading.Thread(target=wake, daemon=True).start()


def _forget_other_threads() -> None:
    global _lock, _entrance
    _lock, _entrance = threading.Lock(), threading.Lock()
    _callers[:] = [caller for caller in _callers if caller == threading.get_ident()]


os.register_at_fork(after_in_child=_forget_other_threads)
