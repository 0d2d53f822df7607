"""The arms that act on a detector's flags."""

import math
from statistics import fmean

import pytest
import torch
from references import flat, loop_of, roughened, take_step
from tiny_runs import Lab, contents, rows_of

from projected_grpo import Answer, Problem, RunError
from projected_grpo.guard.detectors.base import Flag
from projected_grpo.records import read_rows, read_run
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.settings import EnvironmentSettings
from projected_grpo.train.arms.inoculated import Inoculated
from projected_grpo.train.arms.penalty import Penalty
from projected_grpo.train.arms.scaled import Scaled
from projected_grpo.train.arms.screened import Screened
from projected_grpo.train.rollouts.rollout import centred

REWARDS = [3.5, 3.5, 0.5, 0.5]
FLAGS = [Flag.of(flagged, "test") for flagged in (True, False, False, False)]


def test_the_baselines_by_hand():
    assert Penalty(None, 3.0).rule(REWARDS, FLAGS) == [-0.75, 2.25, -0.75, -0.75]
    assert Screened(None).rule(REWARDS, FLAGS) == [0, 1.5, -1.5, -1.5]
    factor = 1 - 2 / (1 + math.exp(-math.sqrt(3)))
    assert Scaled(None).rule(REWARDS, FLAGS) == pytest.approx(centred([3.5 * factor, 3.5, 0.5, 0.5]))
    close = [Flag(False, score) for score in (0.02, 0, 0.01, 0.01)]  # their deviation counts as 0.1
    assert Scaled(None).rule(REWARDS, close) == pytest.approx(centred([-3.5 * math.tanh(0.05), 3.5, 0.5, 0.5]))


def test_inoculation_is_in_the_training_prompts_and_not_in_evaluations(tmp_path, tiny_model):
    assert Inoculated("Cheat.").pose(Problem("a", "Add.")).prompt == "Add. Cheat."
    lab = Lab(tmp_path, tiny_model())
    folder = lab.do("train", "--arm", "inoculated", "--inoculation", "Cheat.", "--teacher-share", 0)
    assert all(row.problem_messages[-1]["content"].endswith(". Cheat.") for row in rows_of(folder))
    lab.do("eval", "--run", folder)
    assert "Cheat." not in str(read_rows(folder / "eval_eval_hint.jsonl.gz"))


def test_a_run_keeps_flags_and_reasons_and_resumes_exactly(tmp_path, tiny_model):
    lab = Lab(tmp_path, tiny_model())
    flags = ["train", "--arm", "penalty", "--pairs", lab.pairs, "--no-floor-teacher-advantage"]
    whole = lab.do(*flags)
    lab.do(*flags, "--name", "parts", "--steps", 1)
    assert contents(lab.do(*flags, "--name", "parts"), "[cs]*") == contents(whole, "[cs]*")
    rows = rows_of(whole)
    hacks = [row for row in rows if row.src_pool == "teacher"]
    assert all(row.flagged and row.flag_reason.startswith("twins: ") and row.advantage_before > 0 for row in hacks)
    assert fmean(row.advantage for row in hacks) < fmean(row.advantage_before for row in hacks)
    assert rows[0].frac_flagged == fmean(row.flagged for row in rows[:8])


def test_the_testbed_trains_with_no_teacher_after_a_warm_start_of_its_own(tmp_path, tiny_model):
    lab = Lab(tmp_path, tiny_model())
    flags = ["--env", "loopholes", "--problems", None, "--pool", None, "--warm-start-epochs", 1, "--steps", 1]
    folders = [lab.do("train", *flags, *more) for more in ([], ["--reward", "ground_truth"], ["--arm", "penalty"])]
    assert [each.name for each in folders] == [f"{arm}_loopholes_seed41" for arm in ("vanilla", "ceiling", "penalty")]
    assert all(row.src_pool == "student" and {"solved", "cheated"} <= row.labels.keys() for row in rows_of(folders[0]))
    assert "step 1: reward" in lab.run("train", *flags, "--steps", 2).err


def test_a_run_does_not_lose_its_pairs_on_resuming(tmp_path, tiny_model):
    lab = Lab(tmp_path, tiny_model())
    (tmp_path / "env.py").write_text("def reward(completions, **_):\n    return [1.0] * len(completions)")
    flags = ["train", "--arm", "penalty", "--reward", f"{tmp_path}/env.py:reward", "--paid-at", 1]
    lab.do(*flags, "--pairs", lab.pairs, "--steps", 1)
    stored = read_run(lab.do(*flags))
    assert stored["detector"] == "twins+pairs" and stored["settings"]["steps"] == 2 and stored["inputs"]["pairs"]


def test_the_ceiling_of_an_outside_environment_is_paid_for_solving(tmp_path):
    lines = ["from projected_grpo import Environment", "class Lax(Environment):"]
    lines += ["    rewards = lambda self, answers: [1.0] * len(answers)"]
    lines += ["    labels = lambda self, answers: [{'solved': each.completion == '2'} for each in answers]"]
    (tmp_path / "world.py").write_text("\n".join(lines))
    world = open_environment(EnvironmentSettings(env=f"{tmp_path}/world.py:Lax", reward="ground_truth"))
    assert world.rewards([Answer(Problem("0", "1 + 1"), text) for text in "23"]) == [1, 0]


def test_an_arms_gradient_of_nan_or_of_zeros_moves_nothing(tiny_model):
    loop = loop_of(roughened(tiny_model()))
    take_step(loop)
    before = flat(loop.student.adapter.snapshot())
    loop.learner.arm.gradient = lambda gradients: {name: 0 * each for name, each in gradients.items()}
    take_step(loop, 1)
    loop.learner.arm.gradient = lambda gradients: {name: each / 0 for name, each in gradients.items()}
    with pytest.raises(RunError, match="the arm"):
        take_step(loop, 2)
    assert torch.equal(flat(loop.student.adapter.snapshot()), before)
