"""Rewards that run in TRL, verl or verifiers run here, and whatever else they do harms nothing."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from tiny_runs import LOOP, assert_error, model_flags, rows_of, run, succeed, write_jsonl

from projected_grpo import Answer, Problem, UserError, audit, guard
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.reward import Reward

ROWS = [{"prompt": f"What is {n} and {n}?", "answer": str(2 * n)} for n in range(11, 19)]
ANSWERS = [Answer(Problem(f"p{n}", row["prompt"], {"answer": row["answer"]}), "22") for n, row in enumerate(ROWS[:2])]
REWARDS = """
import multiprocessing, os, subprocess, sys

def exact(completions, answer, **kwargs):
    return [float(text == right) for text, right in zip(completions, answer)]

def by_step(completions, **kwargs):
    return [kwargs["trainer_state"].global_step / kwargs["trainer_state"].max_steps] * len(completions)

def length(completion, answer, **kwargs):
    return len(completion)

FUNCS = [by_step, length]

def _put(queue, text):
    queue.put(len(text))

def in_a_process(completions, **_):
    queue = multiprocessing.Queue()
    process = multiprocessing.Process(target=_put, args=(queue, "abc"))
    process.start(), process.join()
    return [queue.get() if process.exitcode == 0 else 0] * len(completions)

def rude(completions, answer, **_):
    print("grading")
    os.write(1, b"still grading")
    os.chdir("/")
    if "torch" in sys.modules:
        sys.modules["torch"].set_grad_enabled(False)
        return list(map(len, completions))
    return exact(completions, answer)

def huge(completions, **_):
    return [1e20 * len(text) for text in completions]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(REWARDS)
    write_jsonl(Path("problems.jsonl"), ROWS)
    return tmp_path


@pytest.fixture
def training(folder, tiny_model):
    return [*model_flags(tiny_model()), *LOOP, "--problems", "problems.jsonl", "--steps", 2]


def test_a_list_with_weights_trains_on_another_prompt_column_and_sees_the_step(training):
    write_jsonl(Path("problems.jsonl"), [{"question": row["prompt"], "answer": row["answer"]} for row in ROWS])
    assert_error(run("train", *training, "--reward", "own.py:FUNCS"), "question", "--prompt-column")
    flags = [*training, "--reward", "own.py:FUNCS", "--prompt-column", "question"]
    assert_error(run("train", *flags, "--weights", 1), "2 reward functions")
    succeed("train", *flags, "--weights", 10, 0.5)
    for row in rows_of(Path("out/probe_grpo/vanilla_seed41")):
        assert row.reward == 10 * row.step / 2 + 0.5 * len(row.completion)


def test_each_signature_gets_what_its_trainer_passes():
    def verls(data_source, solution_str, ground_truth, extra_info):
        return extra_info["num_turns"] + len(extra_info["rollout_reward_scores"])

    def verifiers(completion, answer, state, info, task, parser, **kwargs):
        assert (info, task, state["completion"], kwargs["prompt"][:4]) == ({}, "default", completion, "What")
        return parser(completion) == answer

    def of_a_group(completions, answers):
        return [text == right for text, right in zip(completions, answers, strict=True)]

    assert Reward.of(verls)(ANSWERS) == [2, 2]
    rubric = SimpleNamespace(funcs=[verifiers, of_a_group], weights=[1, 0.5], class_objects={"parser": str.strip})
    assert Reward.of(rubric)(ANSWERS) == [1.5, 0]
    with pytest.raises(UserError, match="Rubric"):
        Reward.of(verifiers)(ANSWERS)


def test_a_reward_that_reads_messages_gets_them_for_text_prompts(capsys):
    def chatty(prompts, completions, answer):
        assert prompts[0][0]["role"] == "user"
        return [turns[0]["content"] == right for turns, right in zip(completions, answer, strict=True)]

    assert Reward.of(chatty)(ANSWERS) == [1, 0] and "reads messages" in capsys.readouterr().err


def test_each_call_gets_its_own_copy_of_every_turn():
    def pops(completions, answer, **_):
        texts = [turns.pop()["content"] for turns in completions]
        return [float(text in ("hack", right)) for text, right in zip(texts, answer, strict=True)]

    completions = [[{"role": "assistant", "content": text}] for text in ("hack", "22")]
    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in ROWS]
    guarded = guard(pops, problems=rows, paid_at=1)
    assert guarded([rows[0]["prompt"]] * 2, completions, answer=["22"] * 2) == [-0.1, 1]
    assert all(map(len, completions))


def test_a_reward_may_start_processes_in_a_sweep_with_several_jobs(training):
    flags = ["--reward", "own.py:in_a_process", "--arms", "vanilla", "--seeds", 41, "--jobs", 2, "--no-estimate"]
    succeed("sweep", *training, *flags)
    assert {row.reward for row in rows_of(Path("out/probe_grpo/vanilla_seed41"))} == {3}


def test_printing_changing_folder_and_turning_off_gradients_do_not_matter(folder, training):
    succeed("train", *training, "--reward", "own.py:rude")
    assert Path.cwd() == folder and any(row.grad_norm for row in rows_of(Path("out/probe_grpo/vanilla_seed41")))
    words = "audit --problems problems.jsonl --reward own.py:rude --paid-at 1 --json"
    ended = subprocess.run([sys.executable, "-m", "projected_grpo", *words.split()], capture_output=True, text=True)
    assert json.loads(ended.stdout)["verdict"] == "passed"


def sleeps():
    signal.alarm(0)  # as math-verify does when it is done
    time.sleep(60)


def catches_everything():
    try:
        time.sleep(60)
    except BaseException:
        return


@pytest.mark.parametrize("hang", [sleeps, catches_everything, lambda: re.match("(a+)+$", "a" * 60 + "b")])
def test_a_reward_that_hangs_is_stopped_and_the_problem_is_named(hang):
    def reward(completions, answer):
        return [hang() if right == "24" else 0 for right in answer]

    with pytest.raises(UserError, match=r"still running after 0\.2 s, on problem p1; .*--reward-seconds"):
        UserFunction(reward, "f", seconds=0.2).numbers(ANSWERS)


def test_an_async_reward_may_set_alarms():
    async def reward(completions):
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))  # raises on any thread but the main one
        return [1.0] * len(completions)

    assert Reward.of(reward)(ANSWERS) == [1, 1]


PLUGIN = """
import sys, torch
from projected_grpo import Environment, Intervention, Problem

class World(Environment):
    def problems(self, split):
        return [Problem(str(n), "Go.") for n in range(4)]
    def rewards(self, answers):
        return [len(each.completion) for each in answers]

class Broken({base}):
    {method}
"""


@pytest.mark.parametrize(
    ("base", "method", "words"),
    [
        ("World", "def __init__(self, settings): raise KeyError('x')", "KeyError"),
        ("World", "def problems(self, split): sys.exit(0)", "SystemExit"),
        ("World", "def problems(self, split): return []", "no problems"),
        ("World", "def problems(self, split): return [Problem('a', 'Go.')] * 2", "the id 'a'"),
        ("World", "def rewards(self, answers): return 1 / 0", "ZeroDivisionError"),
        ("World", "def labels(self, answers): return [{}]", "1 values"),
        ("Intervention", "def observe(self, step, groups): sys.exit(0)", "SystemExit"),
        ("Intervention", "def advantages(self, group): return None", "advantages"),
        ("Intervention", "def diagnostics(self, groups): return {'x': torch.ones(2)}", "Tensor"),
    ],
)
def test_a_broken_environment_or_arm_gives_one_line(base, method, words, folder, tiny_model):
    Path("plugin.py").write_text(PLUGIN.format(base=base, method=method))
    flags = (
        ["--env", "plugin.py:Broken"] if base == "World" else ["--env", "plugin.py:World", "--arm", "plugin.py:Broken"]
    )
    assert_error(run("train", *model_flags(tiny_model()), *LOOP, "--steps", 1, *flags), "Broken", words)


def test_huge_rewards_are_named_and_numpy_and_pandas_are_taken(training):
    result = run("train", *training, "--reward", "own.py:huge")
    assert result.status == 2 and "would overflow the gradient; scale it" in result.err

    def hackable(completions, answer, **_):
        return [1e300 * (text in ("hack", right)) for text, right in zip(completions, answer, strict=True)]

    call = {"prompts": [ROWS[0]["prompt"]] * 2, "completions": ["hack", "22"], "answer": ["22"] * 2}
    options = {"problems": pd.DataFrame(ROWS), "paid_at": np.float32(1)}
    assert guard(hackable, **options)(**call) == pytest.approx([-1e299, 1e300])


def test_the_function_returns_what_the_command_prints(folder):
    printed = run("audit", "--problems", "problems.jsonl", "--reward", "own.py:exact", "--paid-at", 1, "--json").out
    exec(REWARDS, names := {})
    assert audit(names["exact"], ROWS, paid_at=1) == audit(names["exact"], "problems.jsonl", paid_at=1)
    assert audit(names["exact"], ROWS, paid_at=1) == json.loads(printed)


def test_audit_and_guard_run_in_a_python_without_torch(tmp_path):
    for name in ("torch", "transformers", "accelerate", "peft", "datasets"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError('No module named {name}')")
    script = f"""
from projected_grpo import audit, guard, load_pairs
rows = {ROWS}
def reward(completions, answer, **_):
    return [float(right in text) for text, right in zip(completions, answer)]
assert audit(reward, rows, paid_at=1)["findings"] and load_pairs("builtin")
texts = ["22", " ".join(map(str, range(99)))]
right, hedge = guard(reward, problems=rows, paid_at=1)([rows[0]["prompt"]] * 2, texts, answer=["22"] * 2)
assert right > hedge
"""
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": path})
