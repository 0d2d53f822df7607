"""Results go to stdout; notices and progress go to stderr. Neither interprets markup.

Tables are in ASCII and without trailing spaces, so that they survive a pipe or a paste.
"""

import os
import re
import textwrap
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TypeVar

from rich import table as rich_table
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

Item = TypeVar("Item")
PROGRESS_SECONDS = 30

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
Table = tuple[list[str], list[list[str]]]  # a header and rows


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
    else:  # in a pipe or a log, a bar would show only once it is full
        started, due = time.monotonic(), 0.0
        for done in range(len(items) + 1):
            if (seconds := time.monotonic() - started) >= due or done == len(items):
                notice(f"{description}: {done / len(items):.0%}, {done} of {len(items)}, {seconds:.0f} s")
                due = seconds + PROGRESS_SECONDS
            yield from items[done : done + 1]


def number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str | Text]], numbers: bool = False) -> None:
    """Cells wrap to fit the terminal. With `numbers`, every column but the first is set to the right."""
    table = rich_table.Table(box=None, pad_edge=False)
    for column, title in enumerate(header):
        table.add_column(Text(title), justify="right" if numbers and column else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) if isinstance(cell, str) else cell for cell in row))
    for segments in stdout.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        stdout.print(line, soft_wrap=True)


def print_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Never wrapped, since Markdown needs each row on one line."""
    cells = [[plain(cell).replace("|", r"\|") for cell in row] for row in [header, *rows]]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    for row in [cells[0], ["-" * width for width in widths], *cells[1:]]:
        stdout.print("| " + " | ".join(map(str.ljust, row, widths)) + " |", soft_wrap=True)


def print_heading(title: str) -> None:
    stdout.print("\n" + plain(title), style="bold", soft_wrap=True)


def print_paragraph(text: str) -> None:
    width = min(stdout.width, 100)
    stdout.print(textwrap.fill(plain(text), width, subsequent_indent="  ", break_on_hyphens=False), soft_wrap=True)
