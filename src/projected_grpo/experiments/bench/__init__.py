"""`bench`: the code that the commands run, against the obvious way to do the same work."""

from projected_grpo.experiments.bench.run import run_bench

__all__ = ["run_bench"]
