"""Stops a user's code that does not come back."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

AGAIN_SECONDS = 0.25  # for code that catches everything
_deadlines: list[float] = []
_lock = threading.Lock()


class TimeUp(BaseException):
    """Not an Exception, so that a retry loop in the user's code cannot swallow it."""


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Only the main thread gets signals, so any other runs without a limit.

    SIGALRM stays free, since math-verify and many graders set their own. A thread wakes code that sleeps, and the
    kernel's CPU timer stops code that never lets a thread run, such as a regular expression.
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
