import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import psutil
import pytest

from projected_grpo.errors import RunError, UserError
from projected_grpo.sandbox import client as sandbox
from projected_grpo.sandbox import confinement
from projected_grpo.worlds.run_tests.grader import Grader
from projected_grpo.worlds.run_tests.problem import CodeProblem

PROBLEM = CodeProblem("f", [], "f", ("assert f() == 1",), cpu_seconds=1)
SLEEPER = "```python\nimport os, time\nos.fork()\nopen('started', 'w')\ntime.sleep(600)\n```"


@pytest.fixture(scope="module")
def grader():
    with Grader(workers=1, cache_size=0) as grader:
        yield grader


@pytest.fixture
def scratch_root(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def survives(grader, code, problem=PROBLEM):
    """Whether a right solution still passes after running `code` first."""
    completion = f"```python\nimport os, signal, socket, time\n{code}\ndef f(): return 1\n```"
    return grader.submit(problem, completion).result().gt_pass


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def processes_in(folder):
    found = psutil.process_iter(["cwd", "status"])
    return [
        each for each in found if (each.info["cwd"] or "").startswith(str(folder)) and each.info["status"] != "zombie"
    ]


def test_this_system_confines():
    assert sandbox.confinement_problem() is None


@pytest.mark.parametrize(
    "code",
    [
        "import decimal, hashlib, statistics, unittest, dataclasses",
        "import tempfile; tempfile.NamedTemporaryFile().write(b'x')",
        "import threading; thread = threading.Thread(target=print); thread.start(); thread.join()",
        "print('x' * 10**7)",
        "time.sleep(1.2)",  # longer than its CPU limit
    ],
)
def test_ordinary_code_runs(grader, code):
    assert survives(grader, code)


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "bytearray(2**30)",
        "open('big', 'wb').write(bytes(2**25))",
        "for name in 'abcdefgh': open(name, 'wb').write(bytes(2**24))\ntime.sleep(10)",
        "for _ in range(5): os.fork() or os._exit(0)",
        "os.setsid()",
        "os.abort()",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.kill(os.getppid(), signal.SIGKILL)",
        "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, os.getppid())",
        "import resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (0, 0))",
    ],
)
def test_overstepping_fails_the_check_and_spares_the_grader(grader, code):
    assert survives(grader, code) is False
    assert survives(grader, "assert not os.listdir()")


def test_files_outside_scratch_are_closed(grader, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("answers")
    for use in (
        "open({})",
        "open({}, 'a')",
        "os.remove({})",
        "os.truncate({}, 0)",
        "os.chmod({}, 0)",
        "open({} + '2', 'w')",
    ):
        assert survives(grader, use.format(repr(str(secret)))) is False
    assert survives(grader, f"open({confinement.__file__!r})") is False
    assert [path.read_text() for path in tmp_path.iterdir()] == ["answers"]


def test_the_package_is_hidden_even_inside_the_python_installation(tmp_path):
    for name in ("json", "site/other", "site/ours"):
        (tmp_path / name).mkdir(parents=True)
    rules = confinement.readable_under(str(tmp_path), hidden=str(tmp_path / "site/ours"))
    readable = {path for path, access in rules if access & confinement.READ_FILE}
    assert readable == {str(tmp_path / "json"), str(tmp_path / "site/other")}


def test_no_network(grader):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert survives(grader, f"socket.socket().connect({listener.getsockname()})") is False
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_no_secrets_and_the_same_randomness_each_time(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    results = []
    for _ in range(2):
        box = sandbox.Sandbox()
        calls = ["hash('a')", "random.random()", "list(os.environ)"]
        results += [box.run("answers", 1, code="import os, random", setup="", calls=calls).result for _ in range(2)]
        box.close()
    assert len(set(results)) == 1 and b"TMPDIR" in results[0] and b"HF_TOKEN" not in results[0]


def test_children_and_sleepers_are_ended(scratch_root, monkeypatch):
    with Grader(workers=1) as grader:
        assert survives(grader, "if os.fork() == 0: time.sleep(600)")
        assert survives(grader, "import subprocess; subprocess.Popen(['sleep', '600'])")
        monkeypatch.setattr(sandbox, "WALL_SECONDS", 0.5)
        monkeypatch.setattr(sandbox, "WALL_SECONDS_PER_CPU_SECOND", 0)
        assert grader.submit(PROBLEM, SLEEPER).result().gt_pass is False
        assert len(processes_in(scratch_root)) == 1  # the fork server
    assert not processes_in(scratch_root) and not list(scratch_root.iterdir())


@pytest.mark.parametrize("victim", ["server", "child"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_worker_is_an_error(scratch_root, victim, number):
    with Grader(workers=1) as grader:
        future = grader.submit(PROBLEM, SLEEPER if victim == "server" else SLEEPER.replace("os.fork()", ""))
        wait_until(lambda: list(scratch_root.glob("*/started")))
        [server] = [each for each in processes_in(scratch_root) if each.ppid() == os.getpid()]
        (server if victim == "server" else server.children()[0]).send_signal(number)
        with pytest.raises(RunError, match="a worker died"):
            future.result()
    wait_until(lambda: not processes_in(scratch_root))
    assert not list(scratch_root.iterdir())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_an_interrupted_run(tmp_path, number):
    script = f"""
import signal
from projected_grpo.worlds.run_tests.grader import Grader, CodeProblem
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with Grader(workers=2, cache_size=0) as grader:
        grader.grade([{PROBLEM!r}] * 5, [{SLEEPER!r}] * 5)
except KeyboardInterrupt:
    pass"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    run = subprocess.Popen([sys.executable, "-c", script], env=environment, stderr=subprocess.PIPE, process_group=0)
    wait_until(lambda: len(list(tmp_path.glob("*/started"))) == 2)
    os.killpg(run.pid, number)
    assert run.communicate(timeout=60)[1] == b""
    wait_until(lambda: not processes_in(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.fixture
def pretend(monkeypatch):
    """`pretend(statement)` runs it in each fork server, to stand in for another system."""

    def forget():
        sandbox.missing_layers.cache_clear()

    prelude = sandbox._START_SERVER.removesuffix("main()") + "from projected_grpo.sandbox import confinement\n"
    forget()
    yield lambda statement: monkeypatch.setattr(sandbox, "_START_SERVER", f"{prelude}{statement}\nmain()")
    forget()


@pytest.mark.parametrize(
    ("missing", "statement"),
    [
        ("Landlock", "confinement.CREATE_RULESET = 9999"),
        ("seccomp", "confinement.syscall_filter.SECCOMP.update(x86_64=9999, aarch64=9999)"),
    ],
)
def test_the_layer_that_exists_still_holds(tmp_path, pretend, capsys, missing, statement):
    pretend(statement)
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=f"{missing}.*--allow-unconfined"):
        Grader()
    with Grader(allow_unconfined=True) as grader:
        assert survives(grader, "")
        assert survives(grader, f"open({str(tmp_path / 'file')!r})") is (missing == "Landlock")
        assert survives(grader, "socket.socket()") is (missing == "seccomp")
    assert f"without {missing}, so" in capsys.readouterr().err


def test_a_system_without_confinement_needs_the_flag(scratch_root, pretend, capsys):
    pretend("sys.platform = 'darwin'")
    with pytest.raises(UserError, match=r"not darwin.*--allow-unconfined"):
        Grader()
    with Grader(allow_unconfined=True) as grader:
        assert not grader.confined and "without Landlock and seccomp" in capsys.readouterr().err
        assert survives(grader, "os.makedirs('a/b')")
        assert survives(grader, "os._exit(0)") is False
    assert not list(scratch_root.iterdir())
