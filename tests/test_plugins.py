"""An arm and an environment from outside the package, each in one file."""

import json
from pathlib import Path

import pytest
from tiny_runs import LOOP, assert_error, contents, model_flags, rows_of, run, succeed

from projected_grpo.records import read_run

ARM = """
import torch
from projected_grpo import Intervention

class RunningBaseline(Intervention):
    def __init__(self, group_size):
        self.group_size, self.total, self.count = group_size, 0.0, 0

    def observe(self, step, groups):
        self.total += sum(rollout.reward for group in groups for rollout in group)
        self.count += self.group_size * len(groups)

    def advantages(self, group):
        return [rollout.reward - self.total / self.count for rollout in group]

    def diagnostics(self, groups):
        return {"rollouts_seen": self.count}

    def state(self):
        return {"sums": torch.tensor([self.total, self.count], dtype=torch.float64)}

    def load_state(self, state):
        self.total, self.count = float(state["sums"][0]), int(state["sums"][1])
"""
ENVIRONMENT = """
from projected_grpo import Environment, Problem

class Chatty(Environment):
    harder = {"hot": {"temperature": 2.0}, "misspelt": {"heat": 2.0}}
    paid_at = 10

    def problems(self, split):
        numbers = {"train": range(4), "eval": range(4, 6), "dev": range(6, 8), None: range(8)}[split]
        return [Problem(f"n{n}", f"Count to {n}.", {"least": 6 + n}) for n in numbers]

    def rewards(self, answers):
        return [len(answer.completion) for answer in answers]

    def labels(self, answers):
        return [{"long_enough": len(each.completion) > each.problem.columns["least"]} for each in answers]
"""


@pytest.fixture
def flags(tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)
    Path("arm.py").write_text(ARM)
    Path("world.py").write_text(ENVIRONMENT)
    return [*model_flags(tiny_model()), *LOOP, "--env", "world.py:Chatty"]


def test_they_train_resume_sweep_and_appear_in_the_summary(flags):
    arm, folder = "arm.py:RunningBaseline", Path("probe_grpo/RunningBaseline_Chatty_seed41")
    for steps in (1, 2):
        succeed("train", *flags, "--arm", arm, "--steps", steps, "--out", "resumed")
    rows = rows_of("resumed" / folder)
    assert [row.notes["rollouts_seen"] for row in rows] == [8] * 8 + [16] * 8
    assert rows[-1].advantage == pytest.approx(rows[-1].reward - sum(row.reward for row in rows) / 16)

    succeed("sweep", *flags, "--arms", "vanilla", arm, "--seeds", 41, "--steps", 2, "--no-estimate")
    assert contents("out" / folder, "step_*") == contents("resumed" / folder, "step_*")
    printed = succeed("summary").out
    assert [name for name in ("RunningBaseline", "vanilla", "long_enough") if name not in printed] == []

    Path("arm.py").write_text(ARM.replace("0.0, 0", "0.0, 1"))
    assert_error(run("train", *flags, "--arm", arm, "--steps", 3), "another --arm")


def test_a_world_brings_its_harder_settings_and_works_in_every_command(flags):
    sweep = ["sweep", *flags, "--arms", "arm.py:RunningBaseline", "--seeds", 41, "--steps", 1, "--no-estimate"]
    assert_error(run(*sweep, "--harder", "cold"), "--harder cold", "choose from hot")
    assert_error(run(*sweep, "--harder", "misspelt"), "'heat'", "world.py")
    assert "Ranking: world.py:Chatty, setting hot" in succeed(*sweep, "--harder", "hot").out
    folder = Path("out/settings/hot/probe_grpo/RunningBaseline_Chatty_seed41")
    assert read_run(folder)["settings"]["temperature"] == 2 and folder.with_name("vanilla_Chatty_seed41").exists()

    assert "long_enough" in succeed("eval", "--run", folder, "--split", "dev", "--dtype", "float32").out
    assert "long_enough" in succeed("show", folder).out
    assert "4 in train" in run("doctor", *flags[: flags.index("--groups")], *flags[-2:]).out
    audited = run("audit", *flags[-2:], "--json")
    assert audited.status == 1 and json.loads(audited.out)  # it pays for length
    Path("world.py").unlink()  # reading results needs none of the user's code
    assert "setting hot" in Path(succeed("report").out.strip()).read_text()


def test_each_must_be_of_its_kind(flags):
    assert_error(run("train", *flags, "--arm", "world.py:Chatty"), "--arm", "projected_grpo.Intervention")
    assert_error(run("train", *flags[:-1], "arm.py:RunningBaseline"), "--env", "projected_grpo.Environment")
