"""A whole program in the sandbox, as `python script.py` would run it."""

import atexit
from dataclasses import dataclass
from functools import cache

from projected_grpo.errors import UserError
from projected_grpo.sandbox.client import Sandbox
from projected_grpo.sandbox.pool import SandboxPool


@dataclass(frozen=True)
class Execution:
    exit_code: int  # 1 after an exception; negative when a limit ended it
    stdout: str  # untrusted


def run_script(sandbox: Sandbox, code: str, cpu_seconds: float) -> Execution:
    outcome = sandbox.run("script", cpu_seconds, code="", source=code)
    return Execution(outcome.exit_code, outcome.result.decode(errors="replace"))


def run_python(code: str, *, cpu_seconds: float = 10.0, allow_unconfined: bool = False) -> Execution:
    """Runs untrusted code with no network, none of your files and no input. Any thread may call it."""
    if not isinstance(code, str) or not 0 < cpu_seconds <= 600:
        raise UserError("run_python: takes the code as text, and cpu_seconds above 0 and up to 600")
    pool = _shared_pool(allow_unconfined)
    return pool.start(None, lambda sandbox: run_script(sandbox, code, cpu_seconds)).result()


@cache
def _shared_pool(allow_unconfined: bool) -> SandboxPool:
    pool = SandboxPool(allow_unconfined=allow_unconfined, cache_size=0)
    atexit.register(pool.close)
    return pool
