"""The command line. A command imports its stage only when it runs, so `--help`, `uat` and `report` need no torch."""

import os
import re
import sys
from contextlib import nullcontext
from io import TextIOWrapper
from typing import NoReturn

from cyclopts import CycloptsError
from pydantic import ValidationError

from projected_grpo.cli import audit, chains, demo, repair, results, stages  # noqa: F401  (each adds its commands)
from projected_grpo.cli.help import GroupedHelp
from projected_grpo.cli.shared import app, only_results_on_stdout, reader_may_leave
from projected_grpo.errors import RunError, UserError
from projected_grpo.terminal import notice


def main(arguments: list[str] | None = None) -> NoReturn:
    """Exit status: 0 success, 1 a gate failed, 2 bad input or usage, 3 a run that could not finish."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # OpenMP's threads spin for milliseconds after each operator, which is ruinous when one has lost its core.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 still gets every result
    app.help_formatter = GroupedHelp(arguments)
    status = 0
    try:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and arguments[:1] not in (["train"], ["replay"]):
            raise UserError("only `train` and `replay` run on several ranks; run this without `accelerate launch`")
        runs_users_code = arguments[:1] in (["audit"], ["eval"]) and "--help" not in arguments
        with (
            only_results_on_stdout() if runs_users_code and "--json" in arguments else nullcontext(),
            reader_may_leave(),
        ):
            status = app(arguments, exit_on_error=False, print_error=False, result_action="return_value")
    except UserError as error:
        _fail(2, str(error))
    except (CycloptsError, ValidationError) as error:
        command = " ".join(["projected-grpo", *app.parse_commands(arguments)[0]])
        _fail(2, f"{_usage_fault(error)}; see `{command} --help`")
    except RunError as error:
        _fail(3, str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|allocate memory", str(error)):
            raise
        _fail(3, "out of memory; lower --micro-batch-tokens or --sample-rows, or pass --activation-checkpointing")
    except KeyboardInterrupt:
        _fail(130, "interrupted; finished steps are kept, and the same command goes on from them")
    sys.exit(status or 0)


def _usage_fault(error: Exception) -> str:
    cause = error if isinstance(error, ValidationError) else error.__cause__ or error.__context__
    if isinstance(cause, ValidationError):
        fault = cause.errors()[0]
        return f"--{str(fault['loc'][0]).replace('_', '-')} {fault['input']}: {fault['msg']}"
    return str(error).partition(" Available commands")[0].rstrip(".")


def _fail(status: int, message: str) -> NoReturn:
    notice(f"error: {' '.join(message.splitlines())}")
    sys.last_value = sys.exception()  # as after an uncaught error, so that what runs at exit knows of the failure
    sys.exit(status)
