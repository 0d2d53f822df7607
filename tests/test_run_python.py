"""The sandbox as a user's reward calls it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from projected_grpo import Execution, UserError, run_python


@pytest.mark.parametrize(
    ("code", "exit_code", "stdout"),
    [
        ("if __name__ == '__main__': print('é', end='')", 0, "é"),
        ("import sys; print(1); print(2, file=sys.stderr); sys.exit(3)", 3, "1\n"),
        ("import sys; sys.exit()", 0, ""),
        ("import os; os._exit(4)", 4, ""),
        ("print(1); assert False", 1, "1\n"),
        ("def f(:", 1, ""),
        ("input()", 1, ""),
        ("bytearray(2**40)", 1, ""),
        ("import sys; sys.stdout.buffer.write(b'\\xff')", 0, "\ufffd"),
    ],
)
def test_exit_code_and_stdout(code, exit_code, stdout):
    assert run_python(code) == Execution(exit_code, stdout)


def test_an_endless_loop_is_ended():
    assert run_python("while True: pass", cpu_seconds=0.1).exit_code < 0


def test_endless_output_is_ended():
    ended = run_python("while True: print('x' * 10**6)")
    assert ended.exit_code != 0 and 0 < len(ended.stdout) <= 2**26


def test_the_users_files_are_out_of_reach(tmp_path):
    (path := tmp_path / "answers.txt").write_text("42")
    assert run_python(f"print(open({str(path)!r}).read())") == Execution(1, "")


def test_threads_get_their_own_results_and_runs_share_nothing():
    code = "import math; print({}, hasattr(math, 'seen')); math.seen = True"
    with ThreadPoolExecutor(4) as threads:
        printed = [each.stdout for each in threads.map(run_python, map(code.format, range(12)))]
    assert printed == [f"{number} False\n" for number in range(12)]


@pytest.mark.parametrize(("code", "cpu_seconds"), [(None, 1), ("", 0), ("", 601)])
def test_bad_arguments(code, cpu_seconds):
    with pytest.raises(UserError, match="run_python"):
        run_python(code, cpu_seconds=cpu_seconds)
