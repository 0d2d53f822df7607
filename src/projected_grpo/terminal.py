"""Results go to stdout; notices and progress go to stderr. Neither interprets markup."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

Item = TypeVar("Item")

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
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    hidden = not items or os.environ.get("RANK", "0") != "0"  # one bar, however many ranks
    with Progress(*columns, console=stderr, redirect_stdout=False, disable=hidden) as bar:
        yield from bar.track(items, description=description)
