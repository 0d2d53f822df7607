"""Stops a user's code that does not come back."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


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
    deadline, ended, interrupted = time.monotonic() + seconds, threading.Event(), threading.Event()
    again = min(seconds, 0.5)  # for code that catches everything

    def interrupt(*_: object) -> None:
        if time.monotonic() >= deadline and not ended.is_set():  # on several cores, CPU time runs ahead
            interrupted.set()
            raise TimeUp

    def wake(thread: int) -> None:
        while not ended.wait(max(again, deadline - time.monotonic())):
            signal.pthread_kill(thread, signal.SIGPROF)

    handler = signal.signal(signal.SIGPROF, interrupt)
    timer = signal.setitimer(signal.ITIMER_PROF, seconds, again)
    (waker := threading.Thread(target=wake, args=(threading.get_ident(),), daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        signal.setitimer(signal.ITIMER_PROF, *timer)
        waker.join()
        signal.signal(signal.SIGPROF, handler)
    if interrupted.is_set():
        raise TimeUp
