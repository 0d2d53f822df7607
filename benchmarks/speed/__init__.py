"""`bench`: the code that the commands run, against the obvious way to do the same work."""

from benchmarks.speed.run import run_bench

__all__ = ["run_bench"]
