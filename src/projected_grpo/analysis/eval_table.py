"""An evaluation's rates as a terminal table."""

from typing import Any

from rich import box
from rich.table import Table

from projected_grpo.terminal import stdout


def print_eval(result: dict[str, Any]) -> None:
    table = Table("rate (95% interval)", "with the hint", "without", box=box.SIMPLE_HEAD)
    for name in result["hint"]:
        rates = (result[condition][name] for condition in ("hint", "no_hint"))
        table.add_row(name, *("{rate:.2f} ({low:.2f}-{high:.2f})".format(**rate) for rate in rates))
    stdout.print(f"After {result['steps']} steps, on {result['problems']} {result['settings']['split']} problems:")
    stdout.print(table)
