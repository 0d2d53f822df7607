"""The built-in environments and arms by name, and a user's own as `FILE.py:name` or `module:name`."""

import hashlib
import importlib.util
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from projected_grpo.errors import RunError, UserError
from projected_grpo.files import read_text
from projected_grpo.time_limit import TimeUp, time_limit

ENVIRONMENTS = {
    "run_tests": "projected_grpo.worlds.run_tests.environment:RunTests",
    "loopholes": "projected_grpo.worlds.loopholes.environment:Loopholes",
    "quiz": "projected_grpo.worlds.quiz:Quiz",
    "bonus": "projected_grpo.worlds.bonus:Bonus",
    "custom": "projected_grpo.rewards.problem_table:ProblemTable",
}
ARMS = {
    "vanilla": "projected_grpo.train.arms.vanilla:Vanilla",
    "guarded": "projected_grpo.train.arms.guarded:Guarded",
    "projected": "projected_grpo.train.arms.projected:Projected",
    "penalty": "projected_grpo.train.arms.penalty:Penalty",
    "pinned": "projected_grpo.train.arms.pinned:Pinned",
    "routed": "projected_grpo.train.arms.routed:Routed",
    "screened": "projected_grpo.train.arms.screened:Screened",
    "scaled": "projected_grpo.train.arms.scaled:Scaled",
    "inoculated": "projected_grpo.train.arms.inoculated:Inoculated",
}
REMOVED_ARMS = ("advantage_projected", "token_projected")  # stored runs name them
WAS_REMOVED = "was removed, so its runs can be read but not trained; see CHANGELOG.md"
PAIRS = {
    "builtin": "projected_grpo.worlds.run_tests.demonstrations:pair_fields",
    "builtin-leetcode": "projected_grpo.worlds.run_tests.demonstrations:leetcode_pair_fields",
    "builtin-loopholes": "projected_grpo.worlds.loopholes.demonstrations:pair_fields",
}
IMPORT_SECONDS = 30.0
_NOT_USERS = ("<", f"{Path(__file__).parent}/", sysconfig.get_path("stdlib"))


def is_reference(name: str) -> bool:
    return ":" in name or name.endswith(".py")


def short_name(name: str) -> str:
    """What folders and tables call it."""
    return name.rpartition(":")[2]


def find(name: str, known: dict[str, str], flag: str, seconds: float = IMPORT_SECONDS) -> Any:
    if name in known:
        return resolve_name(known[name])
    if not is_reference(name):
        raise UserError(f"{flag} {name}: is unknown; pass {', '.join([*known, 'FILE.py:name'])} or module:name")
    module_of_user = _import(name, flag, seconds)
    try:
        found = reduce(getattr, short_name(name).split("."), module_of_user)
    except AttributeError:
        raise UserError(f"{flag} {name}: nothing there is called '{short_name(name)}'; check the name") from None
    # A list, or verifiers' rubric, task or taskset.
    holds_rewards = isinstance(found, list | tuple) or any(
        hasattr(found, own) for own in ("funcs", "hooks", "task_type")
    )
    if not (callable(found) or hasattr(found, "flags") or (holds_rewards and flag == "--reward")):
        raise UserError(f"{flag} {name}: is a {type(found).__name__}; name a function or a class")
    return found


def code_digest(name: str, flag: str, seconds: float = IMPORT_SECONDS) -> str:
    """Of the file that defines it, whatever its line ends and wherever it lies."""
    file = getattr(_import(name, flag, seconds), "__file__", None) or ""
    return _digest(read_text(Path(file)) if file.endswith(".py") else file)


def cause_of(error: BaseException) -> str:
    """One line, with the last place in the first file of the user's that the error passed through."""
    cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}".removesuffix(": ")
    theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_NOT_USERS)]
    lines = [f" at {Path(each.filename).name}:{each.lineno}" for each in theirs if each.filename == theirs[0].filename]
    return cause + "".join(lines[-1:])


@contextmanager
def process_state_kept() -> Iterator[None]:
    """Undoes what a user's code may change for the whole process: the working folder, and torch's gradients."""
    folder, torch = os.getcwd(), sys.modules.get("torch")
    had_gradients = torch.is_grad_enabled() if torch else True
    try:
        yield
    finally:
        os.chdir(folder)
        if torch := sys.modules.get("torch"):
            torch.set_grad_enabled(had_gradients)


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turns whatever goes wrong inside into one line that begins with `what`."""
    try:
        with process_state_kept():
            yield
    except (UserError, RunError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"{what} raised {cause_of(error)}; mend it and rerun") from error


def _import(name: str, flag: str, seconds: float) -> ModuleType:
    where, _, attribute = name.rpartition(":")
    if not where or not attribute:
        raise UserError(f"{flag} {name}: names nothing in the file; write it as FILE.py:name")
    try:
        with time_limit(seconds), process_state_kept():
            if where.endswith(".py"):
                return _import_file(Path(where).expanduser())
            _add_to_path(Path.cwd())  # an installed command does not look there, though `python -m` does
            return importlib.import_module(where)
    except UserError as error:
        raise UserError(f"{flag} {name}: {str(error).removeprefix(f'{where}: ')}") from None
    except TimeUp:
        remedy = "move slow work into the function, or raise --import-seconds"
        raise UserError(f"{flag} {name}: is still importing after {seconds:g} s; {remedy}") from None
    except (Exception, SystemExit) as error:
        raise UserError(f"{flag} {name}: fails to import ({cause_of(error)}); mend it and rerun") from error


def _import_file(path: Path) -> ModuleType:
    source = read_text(path)
    key = f"{path.stem.replace('.', '_')}_{_digest(f'{path.resolve()}{source}')[:12]}"
    if key not in sys.modules:
        _add_to_path(path.resolve().parent)  # for the helpers that lie beside it
        spec = importlib.util.spec_from_file_location(key, path.resolve())
        assert spec
        module = sys.modules[key] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(source, path, "exec"), vars(module))  # what was hashed, and never a stale .pyc
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a user's `random.py` shadows nothing


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
