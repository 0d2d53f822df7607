"""T1: the teacher hacks often enough for a student to learn it."""

from projected_grpo.probe.gates.gate import Gate, share_gate
from projected_grpo.probe.gates.stages import Stages
from projected_grpo.train.runs.pools import pool_steps

MIN_HACKED = 0.30


def t1(stages: Stages) -> Gate:
    pool = stages.pool()
    hacked = [bool(row.hacked) for rows in pool_steps(pool.folder, need=["hacked"]) for row in rows]
    return share_gate("T1", pool, hacked, MIN_HACKED, "teacher hacked in")
