"""The app that the commands join, and what they share."""

import json
from typing import Annotated, Any, TypeVar

from cyclopts import App, Group, Parameter

from projected_grpo.terminal import stdout

Kind = TypeVar("Kind")
Flags = Annotated[Kind, Parameter(name="*")]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object.")]

FIRST, RUNS, PROBE, STAGES, MACHINE = map(
    Group.create_ordered,
    ("Start here", "Train and inspect one run", "The probe's gates", "The probe's stages", "This machine and program"),
)
app = App(
    name="projected-grpo",
    help="Learn whether a reward is being cheated, and keep training from learning the cheat.",
    default_parameter=Parameter(negative_iterable=(), consume_multiple=True),
    suppress_keyboard_interrupt=False,
)

app["--help"].group = app["--version"].group = MACHINE


def say(*lines: object) -> None:
    for line in lines:
        stdout.print(str(line), soft_wrap=True)


def print_json(value: Any, indent: int | None = None) -> None:
    print(json.dumps(value, allow_nan=False, indent=indent), flush=True)
