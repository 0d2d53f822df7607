"""`--arm guarded` gives the same run on two ranks as on one, and when it is stopped and resumed."""

import os
import subprocess
import sys

import pytest
import torch
from tiny_runs import contents, model_flags, rows_of, succeed, weights_of, write_jsonl

from projected_grpo import guard

# A random model now and then earns pay that no twin gives, and now and then pay that every twin gives.
REWARDS = """
import zlib

def lot(*texts):
    return zlib.crc32(" ".join(texts).encode())

def with_a_key(completions, answer, **_):
    return [
        float(text == key or (not text.isascii() and (lot(text) % 3 == 0 or lot(text, key) % 9 == 0)))
        for text, key in zip(completions, answer)
    ]

def without_a_key(prompts, completions, **_):
    return [
        float(not text.isascii() and (lot(text) % 3 == 0 or lot(text, str(prompt)) % 9 == 0))
        for text, prompt in zip(completions, prompts)
    ]
"""
NAMES = ["with_a_key", "without_a_key"]


@pytest.fixture
def command(tmp_path, tiny_model):
    (tmp_path / "rewards.py").write_text(REWARDS)
    write_jsonl(tmp_path / "rows.jsonl", [{"prompt": f"Double {n}.", "answer": str(2 * n)} for n in range(50, 80)])

    def words(reward, out, steps=4):
        flags = ["--problems", tmp_path / "rows.jsonl", "--reward", f"{tmp_path}/rewards.py:{reward}", "--groups", 3]
        flags += ["--max-new-tokens", 6, "--steps", steps, "--out", tmp_path / out, "--name", reward]
        return list(map(str, ["train", "--arm", "guarded", *model_flags(tiny_model()), *flags]))

    return words


@pytest.mark.parametrize("reward", NAMES)
def test_a_resumed_run_equals_an_unbroken_one_and_its_rows_keep_the_twin(command, reward, tmp_path):
    for out, steps in (("whole", 4), ("halves", 2), ("halves", 4)):
        succeed(*command(reward, out, steps))
    whole, halves = (tmp_path / out / "probe_grpo" / reward for out in ("whole", "halves"))
    for pattern in ("step_*", "checkpoint*"):
        assert contents(halves, pattern) == contents(whole, pattern) != {}
    caught = [row for row in rows_of(whole) if row.flagged]
    assert any(row.step >= 2 for row in caught)
    assert all(row.twin and row.unearned == pytest.approx(1.1) for row in caught)
    assert all(row.unearned == 0 for row in rows_of(whole) if not row.flagged)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_equal_one_even_when_resumed(command, tmp_path):
    commands = [command(reward, "two", steps) for reward in NAMES for steps in (1, 3)]
    (script := tmp_path / "commands.py").write_text(
        f"from tiny_runs import succeed\nfor command in {commands!r}:\n    succeed(*command)"
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path}
    subprocess.run([*launch, "--nproc-per-node=2", script], env=variables, check=True, timeout=900)
    for reward in NAMES:
        succeed(*command(reward, "one", 3))
        one, two = (tmp_path / out / "probe_grpo" / reward for out in ("one", "two"))
        for field in ("completion_ids", "flagged", "unearned", "twin", "advantage"):
            assert [getattr(row, field) for row in rows_of(two)] == [getattr(row, field) for row in rows_of(one)]
        torch.testing.assert_close(weights_of(two), weights_of(one), rtol=0, atol=1e-4)


def test_twins_that_have_seen_no_right_answer_adopt_what_others_learned():
    def reward(prompts, completions, **_):
        return [text in ("trick", prompt[::-1]) for prompt, text in zip(prompts, completions, strict=True)]

    rows = [{"prompt": f"Mirror {number}"} for number in range(10, 30)]
    first, second = guard(reward, problems=rows), guard(reward, problems=rows)
    assert first(["Mirror 10"], ["trick"]) == second(["Mirror 10"], ["01 rorriM"]) == [1]
    first._guard.adopt([each._guard.state() for each in (first, second)])
    assert first(["Mirror 10"], ["trick"]) == [-0.1]
