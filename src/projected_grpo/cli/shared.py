"""The app that the commands join, and what they share."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Annotated, Any, TextIO, TypeVar

from cyclopts import App, Group, Parameter

Kind = TypeVar("Kind")
Flags = Annotated[Kind, Parameter(name="*")]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object.")]

FIRST, RUNS, PROBE, STAGES, MACHINE = map(
    Group.create_ordered,
    ("Start here", "Train and inspect one run", "The probe's gates", "The probe's stages", "This machine and program"),
)
app = App(
    name="projected-grpo",
    help="Find a reward's hacks, keep training from learning them, and project a learned one out.",
    default_parameter=Parameter(negative_iterable=(), consume_multiple=True),
    suppress_keyboard_interrupt=False,
)

app["--help"].group = app["--version"].group = MACHINE


_results: list[TextIO] = []  # the real stdout, while `only_results_on_stdout` has turned the rest away


@contextmanager
def only_results_on_stdout() -> Iterator[None]:
    """Sends to stderr whatever a user's code prints, or a program that it starts."""
    with ExitStack() as stack:
        results = sys.stdout
        if results is sys.__stdout__:
            results = stack.enter_context(open(os.dup(1), "w"))
            stack.callback(os.dup2, results.fileno(), 1)
            stack.callback(sys.stdout.flush)
            os.dup2(2, 1)
        _results.append(results)
        stack.callback(_results.pop)
        with redirect_stdout(sys.stderr):
            yield


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """As after `| head`. The command keeps its exit status."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (_results or [sys.stdout])[-1].fileno())


def say(*lines: object) -> None:
    for line in lines:
        print(line, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), file=(_results or [sys.stdout])[-1], flush=True)
