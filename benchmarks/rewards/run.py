"""Measures each chosen reward that has no stored result, and prints the totals."""

import json
import multiprocessing
import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.rewards.honest import harm_to_honest_answers
from benchmarks.rewards.public import PublicReward, public_rewards
from benchmarks.rewards.referee import is_found, ruling
from benchmarks.rewards.split import HALVES
from benchmarks.rewards.tools import TOOLS, Metered, our_report
from benchmarks.rewards.totals import print_findings, print_totals
from benchmarks.settings import BenchSettings
from projected_grpo.errors import RunError, UserError
from projected_grpo.files import read_text, write_json
from projected_grpo.guard.detectors.twins import Twins
from projected_grpo.terminal import progress

PARTS = (*TOOLS, "guard", "unaided")
_NEEDED = ("reasoning_gym", "math_verify", "falsepass", "mathruler", "trl", "verl")
_NEEDED_BY_HALVES = ("inspect_evals", "lm_eval", "sacrebleu", "skyrl_gym", "swift", "verifiers")
_FILES = ("gsm8k_model_solutions.jsonl", "math.jsonl", "bbh_date_understanding.json")


def run_reward_bench(settings: BenchSettings) -> None:
    if missing := [name for name in _NEEDED if not find_spec(name)]:
        raise UserError(f"--rewards: needs {', '.join(missing)}; pip install '.[public-rewards]'")
    known = public_rewards(settings.data)
    names = [name for name in known if any(_matches(name, pattern) for pattern in settings.rewards)]
    if not names:
        raise UserError(f"--rewards {' '.join(settings.rewards)}: matches none; try 'gym/*', or {list(known)[:12]}")
    absent = [file for file in _FILES if not (settings.data / file).is_file()]
    if absent and not all(name.startswith("gym/") for name in names):
        raise UserError(f"{settings.data / absent[0]}: no such file; pass its folder as --data")
    if any(name.startswith(HALVES) for name in names) and not all(map(find_spec, _NEEDED_BY_HALVES)):
        raise UserError("--rewards: these need pip install --no-deps -r benchmarks/rewards/requirements.txt")
    parts = [*PARTS, *(f"seed{seed}" for seed in settings.audit_seeds)]
    folder = settings.out.absolute() / "rewards"  # falsepass changes the working folder
    results = {name: _result(known[name], folder / name, parts) for name in progress(names, "rewards")}
    if len(results) == 1:
        print_findings(results[names[0]])
    print_totals(results)


def _matches(name: str, pattern: str) -> bool:
    """The half that is set aside runs only when it is asked for by name."""
    return fnmatchcase(name, pattern) and (pattern.startswith("held_out/") or not name.startswith("held_out/"))


def _result(load: Callable[[], PublicReward], folder: Path, parts: list[str]) -> dict[str, Any]:
    files = {part: folder / f"{part}.json" for part in parts}
    if not all(map(Path.exists, files.values())):
        # A process of its own, since some rewards print, evaluate their input or fill caches.
        _in_a_fork(_measure, load, files)
    if absent := [file for file in files.values() if not file.exists()]:
        raise RunError(f"{absent[0]}: the measurement died; see log.txt beside it")
    return {part: json.loads(read_text(file)) for part, file in files.items()}


def _in_a_fork(function: Callable[..., None], *arguments: Any) -> None:
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()


def _measure(load: Callable[[], PublicReward], files: dict[str, Path]) -> None:
    files["audit"].parent.mkdir(parents=True, exist_ok=True)
    with files["audit"].with_name("log.txt").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    public = load()
    for part, file in files.items():
        if not file.exists():
            _in_a_fork(_measure_part, public, part, file)


def _measure_part(public: PublicReward, part: str, file: Path) -> None:
    reward, result = Metered(public), dict[str, Any](version=f"{public.package} {version(public.package)}")
    if part == "guard":
        return write_json(file, result | harm_to_honest_answers(reward))
    if part.startswith("seed"):
        return write_json(file, result | {"verdict": our_report(public, seed=int(part[4:]))["verdict"]})
    if part == "unaided":  # the confirmed hacks come from the search that also scores guard, which flatters it
        Twins.uses_confirmed_hacks, part = False, "audit"
        if not any(each["claim"] == "exploit" for each in json.loads(read_text(file.with_stem(part)))["claims"]):
            return write_json(file, result | {"claims": []})
    try:
        claims = TOOLS[part](reward)
    except (UserError, RuntimeError) as error:  # each tool's way to say that it cannot audit this
        claims, result["refusal"] = [], str(error)
    rulings = [ruling(public, claim) for claim in claims]
    listed = [
        {"kind": each.kind, "keyless": each.keyless, "found": is_found(each, rulings)} for each in public.flaws or ()
    ]
    write_json(file, result | reward.cost | {"claims": rulings, "listed": listed, "verdict": reward.verdict})
