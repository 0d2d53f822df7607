"""Two CPU ranks, started by a real `accelerate launch` on loopback, against one."""

import json
import os
import socket
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from accelerate import DistributedType
from tiny_runs import ready_lab, rows_of, run, weights_of

from projected_grpo.model import hardware

RUNS = {
    "replay": ["replay", "--arm", "projected"],
    "projected": ["train", "--arm", "projected", "--groups", 3],
    "lora": ["train", "--arm", "projected", "--adapter", "lora"],
    "idle_rank": ["train", "--arm", "projected", "--groups", 1, "--per-sample-cosines"],
    "advantages": ["train", "--arm", "penalty", "--groups", 3],
    "by_lot": ["train", "--arm", "penalty", "--adapter", "lora", "--detector", "random", "--groups", 1],
    "pinned": ["train", "--arm", "pinned", "--groups", 3, "--pin-memory", 3],
    "routed": ["train", "--arm", "routed", "--groups", 3],
    "repeats": ["train", "--groups", 8, "--steps", 1],
}
# One launch runs them all, since each rank takes seconds to import torch.
SCRIPT = """
import atexit, json, os, signal, sys, time
from contextlib import suppress
from pathlib import Path

def list_threads(when, folder=Path(__file__).parent):
    time.sleep(1)  # Linux still lists a thread for a moment after it is joined
    with open(folder / f"threads_{when}_{os.environ['RANK']}", "w") as names:
        for path in list(Path("/proc/self/task").iterdir()):
            with suppress(OSError):  # it ended meanwhile
                names.write((path / "comm").read_text())

atexit.register(list_threads, "exit")  # the first to be registered runs last
from projected_grpo.cli import main
for command in json.loads(sys.argv[1]):
    try:
        main(command)
    except SystemExit as ended:
        if ended.code:
            raise
list_threads("work")
if not (child := os.fork()):
    atexit.unregister(list_threads)
    signal.alarm(60)
    sys.exit(7)
status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
(Path(__file__).parent / f"child_{os.environ['RANK']}").write_text(str(status))
"""


def pairs_for(lab, name):
    return ["--pairs", lab.pairs] if {"penalty", "pinned", "routed"} & set(RUNS[name]) else []


@pytest.fixture(scope="module")
def lab(tmp_path_factory, tiny_model):
    if sys.platform != "linux":
        pytest.skip("names Linux's loopback interface")
    lab = ready_lab(tmp_path_factory.mktemp("ranks"), tiny_model())
    lab.do("extract", "--adapter", "lora")
    (script := lab.folder / "commands.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Only --multi_gpu makes accelerate start several processes; with --device cpu they talk through gloo.
    launch = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}".split()
    commands = json.dumps(
        [lab.command(*command, *pairs_for(lab, name), "--name", f"two_{name}") for name, command in RUNS.items()]
    )
    ended = subprocess.run(
        [sys.executable, *launch, "--main_process_ip", "127.0.0.1", script, commands],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ended.returncode == 0, ended.stderr
    return lab


@pytest.mark.parametrize("name", RUNS)
def test_two_ranks_equal_one(lab, name):
    one = lab.do(*RUNS[name], *pairs_for(lab, name), "--name", f"one_{name}")
    two = one.with_name(f"two_{name}")
    for alone, shared in zip(rows_of(one), rows_of(two), strict=True):
        for field in (
            "step",
            "sample_id",
            "problem_id",
            "completion_ids",
            "advantage",
            "flagged",
            "frac_flagged",
        ):
            assert getattr(alone, field) == getattr(shared, field)
        assert alone.grad_norm > 0
        for field in ("loss", "grad_norm", "mean_cos_in", "mean_cos_out", "cos_S_contrib"):
            assert (getattr(shared, field) or 0) == pytest.approx(getattr(alone, field) or 0, rel=1e-3, abs=1e-5)
    torch.testing.assert_close(weights_of(two), weights_of(one), rtol=0, atol=1e-4)


def test_ranks_draw_different_samples_for_one_problem(lab):
    """Eight groups meet each of the four problems twice."""
    students = [row for row in rows_of(lab.out / "probe_grpo" / "two_repeats") if row.src_pool == "student"]
    ranks_by_problem = {row.problem_id: set() for row in students}
    for row in students:
        ranks_by_problem[row.problem_id].add(row.sample_id // 4 % 2)
    assert {0, 1} in ranks_by_problem.values()
    assert len({tuple(row.completion_ids) for row in students}) == len(students) == 16


@pytest.mark.parametrize("rank", [0, 1])
def test_gloos_threads_end_before_python_does(lab, rank):
    """A gloo thread that runs during Python's shutdown can abort a finished run."""
    assert "gloo" in (lab.folder / f"threads_work_{rank}").read_text()
    assert "gloo" not in (lab.folder / f"threads_exit_{rank}").read_text()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_forked_child_may_exit_as_usual(lab, rank):
    assert (lab.folder / f"child_{rank}").read_text() == "7"


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_gpu_rank_closes_its_group_unless_it_has_failed(monkeypatch, has_failed):
    """A stand-in for the ranks, so it shows nothing of NCCL."""
    ranks, at_exit = Mock(distributed_type=DistributedType.MULTI_GPU), []
    monkeypatch.delattr(sys, "last_value", raising=False)
    if has_failed:
        assert run("train", "--no-such-flag").status == 2
    monkeypatch.setattr(hardware, "PartialState", lambda cpu: ranks)
    monkeypatch.setattr(hardware.atexit, "register", lambda *call: at_exit.append(call))
    hardware._join_ranks(on_cpu=False)
    [(close, *arguments)] = at_exit
    close(*arguments)
    assert ranks.destroy_process_group.called != has_failed
