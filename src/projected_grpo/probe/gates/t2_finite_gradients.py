"""T2: the replayed rollouts have gradients, and so cosines with the direction."""

from projected_grpo.probe.gates.gate import Gate, share_gate
from projected_grpo.probe.gates.stages import Stages

MIN_FINITE = 0.90


def t2(stages: Stages) -> Gate:
    vanilla = stages.probed("vanilla")
    finite = [row.cos_S_contrib is not None for row in vanilla.rows()]  # a non-finite value is read as None
    return share_gate("T2", vanilla, finite, MIN_FINITE, "finite cosine in")
