"""Results go to stdout; notices and progress go to stderr. Neither interprets markup."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

Item = TypeVar("Item")
PROGRESS_SECONDS = 30

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Spell out control characters, so that untrusted text cannot drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def notice(message: str) -> None:
    stderr.print(plain(message), soft_wrap=True)


notice_once = cache(notice)  # one command may meet the same thing in each of its stages


def progress(items: Sequence[Item], description: str) -> Iterator[Item]:
    if not items or os.environ.get("RANK", "0") != "0":  # one bar, however many ranks
        yield from items
    elif stderr.is_interactive:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(*columns, console=stderr, redirect_stdout=False) as bar:
            yield from bar.track(items, description=description)
    else:
        yield from _progress_lines(items, description)


def _progress_lines(items: Sequence[Item], description: str) -> Iterator[Item]:
    """For a pipe or a log, where a bar would show only once it is full."""
    started, due = time.monotonic(), 0.0
    for done in range(len(items) + 1):
        if (seconds := time.monotonic() - started) >= due or done == len(items):
            notice(f"{description}: {done / len(items):.0%}, {done} of {len(items)}, {seconds:.0f} s")
            due = seconds + PROGRESS_SECONDS
        yield from items[done : done + 1]
