"""Tables on stdout, in ASCII and without trailing spaces, so that they survive a pipe or a paste."""

import textwrap
from collections.abc import Sequence

from rich import table as rich_table
from rich.text import Text

from projected_grpo.terminal import plain, stdout

Table = tuple[list[str], list[list[str]]]  # a header and rows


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
