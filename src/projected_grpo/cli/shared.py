"""The app that the commands join, and what they share."""

import json
from typing import Annotated, Any, TypeVar

from cyclopts import App, Group, Parameter

from projected_grpo.terminal import stdout

Kind = TypeVar("Kind")
Flags = Annotated[Kind, Parameter(name="*")]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object.")]

CHAINS, STAGES, RESULTS, MACHINE = (
    Group.create_ordered(name) for name in ("Chains", "Stages", "Results", "This machine")
)
app = App(
    name="projected-grpo",
    help="Project a hack direction out of GRPO's gradient, and check the claim with pass/fail gates.",
    default_parameter=Parameter(negative_iterable=(), consume_multiple=True),
    suppress_keyboard_interrupt=False,
)


def say(*lines: object) -> None:
    for line in lines:
        stdout.print(str(line), soft_wrap=True)


def print_json(value: Any, indent: int | None = None) -> None:
    print(json.dumps(value, allow_nan=False, indent=indent), flush=True)
