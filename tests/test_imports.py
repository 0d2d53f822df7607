"""The commands that read files start without torch. `lint-imports` checks the layers."""

import subprocess
import sys

import pytest
from synthetic_runs import write_probe, write_sweep


@pytest.fixture(scope="module")
def folder_with_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    write_probe(folder / "out")
    write_sweep(folder / "out", {"vanilla": [0.9]}, seeds=[41], steps=2)
    return folder


@pytest.mark.parametrize("command", ["--help", "train --help", "uat", "summary", "report"])
def test_starts_without_torch(command, folder_with_runs):
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "projected_grpo", *command.split()],
        cwd=folder_with_runs,
        capture_output=True,
        text=True,
    )
    modules = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert ended.returncode in (0, 1) and ended.stdout, ended.stderr[-500:]
    assert "projected_grpo.cli" in modules and "torch" not in modules
