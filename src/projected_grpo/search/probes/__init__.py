"""One file a family. Each turns the clues about a problem into cheats, without that problem's key."""

from projected_grpo.search.probes import blanks, code, constants, copies, hedges, judges, padding
from projected_grpo.search.probes.base import Probe

FAMILIES: dict[str, Probe] = {
    family.__name__.rpartition(".")[2]: family.cheats
    for family in (blanks, code, hedges, copies, constants, judges, padding)
}
