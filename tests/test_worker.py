"""Extra gradings run in a worker, which changes nothing outside itself and takes rewards as people write them."""

import asyncio
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2 as httpx
import numpy as np
import psutil
import pytest

from projected_grpo.errors import UserError
from projected_grpo.rewards import worker
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.reward import Reward
from projected_grpo.rewards.signatures import passed_by_trl
from projected_grpo.sandbox.confinement import can_limit_writes
from projected_grpo.sandbox.scripts import run_python

PROBLEM = Problem("p", "Go.")
confined = pytest.mark.skipif(not can_limit_writes(), reason="needs Landlock")


def answers(*texts):
    return [Answer(PROBLEM, text) for text in texts]


def grader_of(score, seconds=20, **options):
    return Grader(Reward.of(lambda completions: list(map(score, completions)), seconds=seconds), **options)


def run(code):
    exec(code, {"os": os, "time": time})
    return 1


@confined
def test_state_logs_and_output_stay_as_they_were(tmp_path, capfd):
    seen, shared = [], multiprocessing.Value("i", 0)
    logger, handler = logging.Logger("reward"), logging.FileHandler(tmp_path / "logged")
    logger.addHandler(handler)
    (tmp_path / "keys").write_text("abc")
    with open(tmp_path / "held", "w") as held, open(tmp_path / "keys", "rb", buffering=0) as keys:

        def score(text):
            seen.append(text)
            shared.value += 1
            logger.warning(text)
            print(text, file=held, flush=True)
            print(text, flush=True)
            os.write(2, b"text")
            with open(tmp_path / "appended", "a") as log:
                log.write(text)
            os.chdir(tmp_path)
            return keys.read(1)[0] + shared.value

        keys.read(1)
        assert grader_of(score).pays(answers("x", "y")) == [ord("b") + 1, ord("c") + 2]
        assert keys.read() == b"bc"
    handler.close()
    assert (seen, shared.value, capfd.readouterr()) == ([], 0, ("", "")) and Path.cwd() != tmp_path
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"held": "", "logged": "", "keys": "abc"}


@confined
def test_commands_change_only_the_temporary_folder_and_what_is_named(tmp_path):
    (file := tmp_path / "a.txt").write_text("kept")
    (named := tmp_path / "named").mkdir()
    grader = grader_of(lambda text: subprocess.run(text, shell=True, cwd=tmp_path).returncode == 0, writable=[named])
    refused = "rm a.txt", "echo x > a.txt", "echo x >> a.txt", "mv a.txt named", "mkdir new"
    allowed = "cat a.txt", 'mkdir "$TMPDIR/new" && cp a.txt "$TMPDIR/new"', "cp a.txt named"
    assert grader.pays(answers(*refused, *allowed)) == [0] * 5 + [1] * 3
    assert grader.isolation == "confined" and file.read_text() == (named / "a.txt").read_text() == "kept"
    with pytest.raises(UserError, match="does not exist"):
        grader_of(len, writable=[tmp_path / "absent"])


@confined
def test_a_reward_that_needs_to_write_is_told_how_even_if_it_hides_the_error(tmp_path):
    def writes(text):
        return (tmp_path / "reply").write_text(text)

    def hides(text):
        try:
            return writes(text)
        except OSError:
            return 0

    grader, [answer] = grader_of(writes), answers("abc")
    assert grader.pays([answer]) == [None] and "--writable" in grader.fault(answer).what
    assert "--writable" in grader_of(hides).disagreement([answer], [[3]])
    assert grader_of(hides, writable=[tmp_path]).disagreement([answer], [[3]]) is None
    assert grader_of(lambda _: int.from_bytes(os.urandom(6))).disagreement([answer] * 3, [[3] * 3]) is None


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("os._exit(0)", "exit status 0"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("os.fork() and os._exit(3); time.sleep(60)", "exit status 3"),
        ("time.sleep(60)", "still running"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_death_or_a_hang_is_a_fault_of_that_reply_alone(code, words):
    grader, batch = grader_of(run, seconds=1 if "running" in words else 20), answers("1", code, "2")
    assert grader.pays(batch) == [1, None, 1]
    [(answer, fault)] = grader.shared.faults.values()
    assert answer is batch[1] and words in fault.what and fault.hung == ("running" in words)


@pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")
def test_without_landlock_it_says_so_once_and_still_cannot_signal_the_trainer(monkeypatch, capsys):
    monkeypatch.setattr(worker, "can_limit_writes", lambda: False)
    grader = grader_of(run)
    assert grader.pays(answers("os.kill(os.getppid(), 0)", "os.kill(os.getpid(), 0)")) == [None, 1]
    assert grader.isolation == "unconfined" and capsys.readouterr().err.count("Landlock") == 1


def test_a_reward_on_a_gpu_is_graded_here_but_only_from_its_first_grading(capsys):
    trainer = os.getpid()

    def score(text):
        if text == "gpu" and os.getpid() != trainer:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        return 1

    early, late = grader_of(score), grader_of(score)
    assert (early.pay(PROBLEM, "gpu"), early.isolation) == (1, "none") and "CUDA" in capsys.readouterr().err
    assert [late.pay(PROBLEM, text) for text in ("cpu", "gpu")] == [1, None] and late.isolation != "none"


def test_it_sees_the_step_and_the_reward_as_they_now_are():
    state = {"bonus": 0, "calls": 0}

    def reward(completions, trainer_state, log_metric):
        log_metric("name", 1)
        state["calls"] += 1
        return [state["calls"] if completions == ["calls"] else trainer_state.global_step + state["bonus"]]

    grader, passed = Grader(Reward.of(reward)), passed_by_trl(3, 9) | {"log_metric": lambda *_: 1 / 0}
    grader.reward.pass_on(passed)
    assert grader.pay(PROBLEM, "a") == 3
    passed["trainer_state"].global_step = 4
    assert grader.pay(PROBLEM, "b") == 4
    state["bonus"] = 10
    grader.forget()
    assert grader.pay(PROBLEM, "a") == 14


def test_a_count_of_calls_stays_near_the_trainers(monkeypatch):
    monkeypatch.setattr(worker, "CALLS_PER_FORK", 3)
    monkeypatch.setattr(worker, "SLOW_START_SECONDS", 60)
    counter = iter(range(9))
    grader = grader_of(lambda _: next(counter))
    assert [grader.pay(PROBLEM, text) for text in "abcde"] == [0, 1, 2, 0, 1]


def test_columns_need_no_pickling_and_the_cache_tells_extras_apart():
    def reward(completions, check, trace):
        return [each(steps) for each, steps in zip(check, trace, strict=True)]

    grader, trace = Grader(Reward.of(reward)), np.zeros(5000)
    for problem in (Problem("a", "", {"check": lambda steps: steps.sum()}), Problem("b", "", {"check": sum})):
        for value in (1, 2):
            trace[2500] = value
            assert grader.pays([Answer(problem, "", extras={"trace": trace})]) == [value]


def test_pools_alarms_and_the_sandbox_work_after_the_trainer_used_them():
    with ThreadPoolExecutor(1) as threads, ProcessPoolExecutor(1) as processes:

        def score(text):
            printed = run_python(f"print({text})", allow_unconfined=True).stdout
            return threads.submit(int, printed).result() + processes.submit(int, text).result()

        def with_alarm(text):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)  # raises on any thread but the main one
            with tempfile.TemporaryFile():
                return score(text)

        assert score("1") == 2
        assert threads.submit(grader_of(with_alarm).pays, answers("2", "3")).result() == [4, 6]
        assert score("4") == 8


def test_it_does_not_inherit_a_lock_that_another_call_holds():
    lock, entered = threading.Lock(), threading.Event()

    def score(text):
        with lock:
            entered.set()
            time.sleep(float(text))
        return 1

    grader = grader_of(score)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(grader.reward, answers("0.2"))
        entered.wait()
        assert grader.pay(PROBLEM, "0") == 1


@pytest.fixture
def judge():
    """A server that keeps connections alive, and replies with the caller's port."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n%5d" % self.client_address[1])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("kind", ["sync", "async", "own loop"])
def test_a_client_gets_a_connection_of_its_own(judge, kind):
    client = (httpx.Client if kind == "sync" else httpx.AsyncClient)(trust_env=False, verify=False, timeout=20)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def plain(completion):
        return int(client.post(judge).text)

    async def awaited(completion):
        return int((await client.post(judge)).text)

    def on_its_loop(completion):
        return asyncio.run_coroutine_threadsafe(awaited(completion), loop).result()

    reward = Reward.of({"sync": plain, "async": awaited, "own loop": on_its_loop}[kind], seconds=20)
    [port] = reward(answers("a"))
    assert Grader(reward).pay(PROBLEM, "a") not in (None, port)
    assert reward(answers("a")) == [port]
    loop.call_soon_threadsafe(loop.stop)


def test_a_semaphore_serves_calls_from_several_threads_and_the_worker():
    semaphore = asyncio.Semaphore(1)

    async def score(completion):
        async with semaphore:
            await asyncio.sleep(0.005)
        return len(completion)

    reward, batch = Reward.of(score, seconds=20), answers("a", "bb", "ccc")
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(reward, [batch] * 6)) == [[1, 2, 3]] * 6
    assert Grader(reward).pays(batch) == reward(batch) == [1, 2, 3]


TRAINER = """
import os, time
from projected_grpo.rewards.problems import Problem
from projected_grpo.rewards.references.grader import Grader
from projected_grpo.rewards.reward import Reward
grader = Grader(Reward.of(lambda completion: os.getpid()))
print(int(grader.pay(Problem("p", ""), "")), *os.listdir(os.environ["TMPDIR"]), flush=True)
"""


@pytest.mark.parametrize("ending", ["", "os.kill(os.getpid(), 9)"])
def test_nothing_outlives_the_trainer(tmp_path, ending):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    output = subprocess.run([sys.executable, "-c", TRAINER + ending], env=environment, capture_output=True, text=True)
    process, folder = output.stdout.split()
    deadline = time.monotonic() + 20
    while ((tmp_path / folder).exists() or not worker._has_ended(int(process))) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not list(tmp_path.iterdir()) and worker._has_ended(int(process))


def test_a_grader_that_is_dropped_leaves_no_process():
    process = grader_of(lambda _: os.getpid()).pay(PROBLEM, "")
    assert not psutil.pid_exists(int(process))
