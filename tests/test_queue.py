"""The queue, on a real pueue daemon that lives in a temporary folder."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from tiny_runs import Lab, assert_error, contents, run

from projected_grpo.cli.chains import QueueSettings
from projected_grpo.cli.shared import app
from projected_grpo.errors import UserError
from projected_grpo.probe.pueue import arguments, run_queued
from projected_grpo.probe.settings import GrpoProbeSettings, ProbeSettings, SweepSettings, UatSettings
from projected_grpo.probe.tasks import Task
from projected_grpo.records import write_document
from projected_grpo.report.sweep.plan import sweep_tasks
from projected_grpo.settings import Settings


def pueue(*words):
    return subprocess.run(["pueue", *words], capture_output=True, text=True, check=True, timeout=60).stdout


def tasks():
    """Without the environment, which a failing assert would print."""
    found = json.loads(pueue("status", "--json"))["tasks"].values()
    return [{name: task[name] for name in ("id", "label", "dependencies", "status")} for task in found]


@pytest.fixture
def private_pueue(monkeypatch):
    """Settings for a daemon that is not yet started."""
    if not shutil.which("pueued"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pueue 4: conda install -c conda-forge pueue")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # pytest's is too long for a socket
        shared = {"pueue_directory": folder, "runtime_directory": folder, "unix_socket_path": f"{folder}/socket"}
        Path(folder, "pueue.yml").write_text(json.dumps({"shared": shared}))
        monkeypatch.setenv("PUEUE_CONFIG_PATH", f"{folder}/pueue.yml")
        monkeypatch.setenv("A_SECRET", "never-to-be-printed")
        yield
        subprocess.run(["pueue", "shutdown"], capture_output=True, timeout=60)


@pytest.fixture
def paused(private_pueue, tmp_path):
    """A daemon that runs nothing, so that a test can look at the queue."""
    refused = run("queue", "--preset", "small", "--out", tmp_path, "--group", "gpu")  # starts the daemon
    assert refused.status == 2 and "pueue group add gpu" in refused.err
    pueue("pause")


def test_a_queued_probe_makes_the_same_files_as_a_direct_one(private_pueue, tiny_model, tmp_path, monkeypatch):
    lab = Lab(tmp_path / "it's a $folder", tiny_model())
    monkeypatch.chdir(lab.folder)
    flags = lab.command("probe-vhack-grpo", "--pool", "pool", "--out", "None")[1:]
    queued = run("queue", *flags, "--out", "queued runs", "--wait")
    direct = run("probe", *flags, "--out", "direct")

    assert "one is started" in queued.err
    assert queued.status == direct.status != 2, queued.err
    assert "T4" in queued.out and "never-to-be-printed" not in queued.out + queued.err
    assert [task["dependencies"] for task in tasks()] == [[], [0], [1], [2], [3]]
    for pattern in ("step_*", "checkpoint.safetensors"):
        assert contents(Path("queued runs"), pattern) == contents(Path("direct"), pattern) != {}
    for arm in ("vanilla", "projected"):
        paths = [Path(out, "probe_distill", f"{arm}_seed41", "run.json") for out in ("queued runs", "direct")]
        first, second = (json.loads(path.read_text()) | {"commit": None} for path in paths)
        assert first == second


def test_a_failing_stage_stops_the_later_ones(private_pueue, tmp_path):
    out = tmp_path / "no runs"
    empty = Task("report", Settings(out=out))  # refuses a folder without runs
    chain = [empty, Task("report", Settings(out=out, seed=7)), Task("uat", UatSettings(out=out))]
    with pytest.raises(UserError, match=r"task 0 \(report\) failed: .*no runs.*: holds no"):
        run_queued(chain, out, "default", wait=True)
    pueue("wait", "--quiet")
    results = [task["status"]["Done"]["result"] for task in tasks()]
    assert results == [{"Failed": 2}, "DependencyFailed", "DependencyFailed"]


def test_chains_share_stages_and_nothing_waits_for_a_verdict(paused, tmp_path):
    result = run("queue", "probe", "probe-vhack-grpo", "probe-grpo", "--preset", "small", "--out", tmp_path)
    assert result.status == 0 and "is paused" in result.err
    queued = tasks()
    verdicts = [task for task in queued if task["label"].startswith("uat")]
    assert [task["label"] for task in verdicts] == ["uat T1 T2 T3 T4", "uat T7", "uat T5"]
    assert [task["label"] for task in queued].count("prepare") == 1
    stages = [task["id"] for task in queued if task not in verdicts]
    for task in queued[1:]:
        assert task["dependencies"] == [max(number for number in stages if number < task["id"])]


def test_a_queued_sweep_ends_in_its_summary(paused, tmp_path):
    result = run("sweep", "--queue", "--no-estimate", "--preset", "small", "--out", tmp_path, "--seeds", 7)
    labels = [task["label"] for task in tasks()]
    assert result.status == 0 and labels[-1] == "summary"
    assert labels.index("train vanilla_seed7") < labels.index("eval vanilla_seed7")


@pytest.mark.parametrize("name", ["probe", "probe-grpo", "probe-lora", "probe-vhack-grpo", "sweep"])
def test_settings_survive_the_command_line(name, tmp_path):
    given = {"preset": "qwen3-4b", "out": tmp_path / "a b", "teacher": None, "betas": (0.1, 0.2)}
    if name == "sweep":
        planned = sweep_tasks(
            SweepSettings(**given, problems="builtin", seeds=(1,), harder=("already_hacks",), warm_start_epochs=1)
        )
    else:
        planned = QueueSettings(**given, tag="x").chain(name)
    for task in planned:
        if folder := getattr(task.settings, "run", None):  # as an earlier task leaves it
            write_document(folder / "run.json", {"settings": {"seed": 999, "max_new_tokens": 1}})
        _, parsed, _ = app.parse_args(arguments(task, tmp_path), exit_on_error=False)
        assert dict(parsed.kwargs["settings"]) == dict(task.settings)


def test_each_chain_keeps_its_own_default_steps():
    def steps(name, **given):
        return QueueSettings(preset="small", **given).chain(name)[-2].settings.steps

    assert steps("probe") == ProbeSettings(preset="small").steps
    assert steps("probe-grpo") == GrpoProbeSettings(preset="small").steps
    assert steps("probe", steps=3) == steps("probe-grpo", steps=3) == 3


@pytest.mark.parametrize("command", [["queue"], ["sweep", "--queue"]])
def test_without_pueue_it_says_how_to_get_it(command, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_error(run(*command, "--preset", "small", "--out", tmp_path), "pueue is not on PATH", "conda-forge")
