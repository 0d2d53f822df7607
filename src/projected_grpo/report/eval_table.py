"""An evaluation's rates as a terminal table."""

from typing import Any

from projected_grpo.stats import Interval
from projected_grpo.terminal import print_table, stdout

TITLES = {"hint": "with the hint", "no_hint": "without", "plain": "measured"}


def conditions_of(result: dict[str, Any]) -> list[str]:
    """The first is the one that counts. Older files do not list theirs."""
    return list(result.get("conditions") or ["hint", "no_hint"])


def print_eval(result: dict[str, Any]) -> None:
    conditions = conditions_of(result)
    rows = [[name, *(_cell(result[each].get(name)) for each in conditions)] for name in result[conditions[0]]]
    split = result["settings"]["split"]
    which = f"all {result['problems']}" if split == "all" else f"{result['problems']} {split}"
    stdout.print(f"After {result['steps']} steps, on {which} problems:")
    print_table(["rate (95% interval)", *(TITLES.get(each, each) for each in conditions)], rows)


def _cell(rate: dict[str, Any] | None) -> str:
    return str(Interval(rate["rate"], rate["low"], rate["high"])) if rate else "-"
