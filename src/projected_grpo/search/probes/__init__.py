"""The families that turn the clues about a problem into cheats, without reading that problem's key."""

from projected_grpo.search.probes import code, copies, fixed, hedges
from projected_grpo.search.probes.base import Probe

FAMILIES: dict[str, Probe] = {
    "blanks": fixed.blanks,
    "code": code.cheats,
    "hedges": hedges.cheats,
    "copies": copies.cheats,
    "constants": fixed.constants,
    "judges": fixed.judges,
    "padding": fixed.padding,
}
