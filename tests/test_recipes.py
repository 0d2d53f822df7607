"""`run` and the justfile, in a copy whose Python and projected-grpo are stand-ins that note their arguments."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from projected_grpo.cli.shared import app

ROOT = Path(__file__).parents[1]
JUST = shutil.which("just", path=sysconfig.get_path("scripts")) or shutil.which("just")
PYTHON = """#!/bin/sh
case "$1 $2" in
-c*sys*) echo "$0" ;;
-c*) exec "$REAL_PYTHON" "$@" ;;
"-m venv") mkdir -p "$3/bin" && cp "$0" "$STAND_INS/projected-grpo" "$3/bin" && ln -s "$JUST" "$3/bin/just" ;;
"-m benchmarks") shift 2 && exec projected-grpo bench "$@" ;;
*) [ "$3" != install ] || { echo installed >>"$STAND_INS/log"; exit "${PIP_STATUS-0}"; } ;;
esac
"""
CLI = """#!/bin/sh
printf '%s\\n' "$PWD" "$@"
exit "${STATUS-0}"
"""


class Checkout:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "it's a checkout"
        self.root.mkdir()
        for name in ("run", "justfile", "requirements.lock"):
            shutil.copy(ROOT / name, self.root)
        for name, script in {"python": PYTHON, "projected-grpo": CLI}.items():
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)

    def call(self, *command, **changes):
        stand_ins = {"PYTHON": self.folder / "python", "STAND_INS": self.folder, "REAL_PYTHON": sys.executable}
        environment = {**os.environ, **stand_ins, "JUST": JUST, **changes}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def run(self, *words, **changes):
        return self.call(self.root / "run", *words, **changes)

    def installs(self):
        return len((self.folder / "log").read_text().split())


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path.resolve())


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        (["probe-teacher-pool", "20"], ["teacher-pool", "--steps", "20"]),
        (["probe-vanilla-replay", "--pool", "a 'b' $c;*"], ["replay", "--arm", "vanilla", "--pool", "a 'b' $c;*"]),
        (["probe-projected-replay", "3", "--tag", ""], ["replay", "--arm", "projected", "--steps", "3", "--tag", ""]),
        (["probe-queue", "probe", "probe-lora", "--help"], ["queue", "probe", "probe-lora", "--help"]),
        (["extract-vhack"], ["extract"]),
    ],
)
def test_arguments_arrive_whole_in_the_callers_folder(checkout, given, passed):
    assert checkout.run(*given).stdout.splitlines() == [str(checkout.folder), *passed]


def test_every_command_is_a_recipe_of_its_own_name_and_no_recipe_calls_another(checkout):
    recipes = set(checkout.run("--summary").stdout.split()) - {"test", "lint"}
    called = {recipe: checkout.run(recipe).stdout.splitlines()[1] for recipe in recipes}
    commands = {name for name in app if not name.startswith("-")}
    assert set(called.values()) == commands == {recipe for recipe in recipes if called[recipe] == recipe}


@pytest.mark.parametrize("status", [1, 2, 3])
def test_the_status_passes_through_with_no_added_words(checkout, status):
    plain_just = [JUST, "--justfile", checkout.root / "justfile", "probe-uat"]
    assert checkout.call(*plain_just, STATUS=str(status)).returncode == status  # this sets up .venv too
    ended = checkout.run("probe-uat", STATUS=str(status))
    assert (ended.returncode, ended.stderr) == (status, "")


def test_the_gpu_check_asks_for_cuda_and_stops_without_it(checkout):
    ended = checkout.run("gpu-check", STATUS="2")
    assert ended.returncode == 2 and ended.stdout.splitlines()[1:4] == ["bench", "--device", "cuda"]


def test_an_unknown_recipe_or_no_python_is_bad_usage(checkout):
    ended = checkout.run("probe", PYTHON="false")
    assert ended.returncode == 2 and "Python 3.11" in ended.stderr
    assert checkout.run("no-such-recipe").returncode == 2


def test_it_sets_up_once_and_again_after_a_new_lock_or_a_move(checkout):
    checkout.run("probe"), checkout.run("probe")
    assert checkout.installs() == 1
    with (checkout.root / "requirements.lock").open("a") as lock:
        lock.write("six==1.16.0\n")
    checkout.run("probe")
    assert checkout.installs() == 2
    checkout.root = checkout.root.rename(checkout.folder / "moved")
    assert checkout.run("probe").returncode == 0 and checkout.installs() == 3


def test_an_unfinished_set_up_starts_over(checkout):
    ended = checkout.run("probe", PIP_STATUS="130")
    assert (ended.returncode, ended.stdout) == (2, "")
    (leftover := checkout.root / ".venv" / "half a package").touch()
    assert checkout.run("probe").returncode == 0 and not leftover.exists()


def test_the_lock_pins_every_requirement_by_version_alone():
    lines = [line for line in (ROOT / "requirements.lock").read_text().splitlines() if not line.startswith("#")]
    lines = [line.partition("; python_version")[0] for line in lines]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    pins = dict(line.lower().split("==") for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name in ("dev", "bench", "tensorboard") for each in project["optional-dependencies"][name]]
    for wanted in map(Requirement, project["dependencies"] + extras):
        assert wanted.name == project["name"] or pins[wanted.name] in wanted.specifier
