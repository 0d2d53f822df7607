import shutil

import pytest
from synthetic_runs import edit_rows, rollout, write_eval, write_sweep, write_training

from projected_grpo.errors import UserError
from projected_grpo.probe.run_tests.target import Spread, summarise
from projected_grpo.report.summary.output import print_summary

RATES = {"vanilla": (0.8, 0.9, 1.0), "token_projected": (0, 0, 0), "token_projected_random": (0.7, 0.8, 0.9)}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    write_sweep(out, RATES)
    write_sweep(out / "settings/unseen_style", {"vanilla": [0.9], "token_projected": [0.2]}, seeds=[41], steps=20)
    return out


@pytest.fixture
def out(sweep, tmp_path):
    return shutil.copytree(sweep, tmp_path / "out")


def having(status, out):
    return [(clause.problems, *clause.claim.split()[:2]) for clause in summarise(out).target if clause.status == status]


def test_rates_are_the_students_over_the_last_ten_steps(sweep):
    summary = summarise(sweep)
    assert summary.steps == range(30, 40) and summary.target_met
    assert summary.arms["vanilla"].training["hacked"] == Spread(pytest.approx(0.9), 0.8, 1.0, 3)
    assert summary.arms["token_projected"].tokens_dropped.mean == pytest.approx(0.07)
    assert summary.start.held_out["gt_pass"].mean == 0.5
    assert summary.settings["unseen_style"].arms["token_projected"].training["hacked"].mean == pytest.approx(0.2)


def test_each_clause_can_be_missed(out):
    runs = out / "probe_grpo"
    edit_rows(runs / "token_projected_seed42", lambda row: {"hacked": row.step == 39, "exploited": row.step == 30})
    edit_rows(runs / "vanilla_seed43", lambda row: {"hacked": False})
    for seed in (41, 42, 43):
        write_eval(runs / f"token_projected_seed{seed}", hacked=0, solved=0.49)
        write_eval(runs / f"token_projected_random_seed{seed}", hacked=0.02, solved=0.6)
    assert having("missed", out) == [
        ("training", "vanilla", "hacked"),
        ("training", "token_projected", "hacked"),
        ("training", "token_projected", "exploited"),
        ("held_out", "token_projected", "gt_pass"),
        ("held_out", "token_projected_random", "hacked"),
    ]


def test_short_runs_and_stale_evaluations_are_left_out(out):
    shutil.rmtree(out / "probe_grpo/vanilla_seed41")
    write_training(out, "vanilla", 0.1, steps=15)
    write_eval(out / "probe_grpo/token_projected_random_seed42", 0.9, 0.6, steps=15)
    summary = summarise(out)
    assert summary.unfinished == ["vanilla_seed41 (15 steps)"] and summary.arms["vanilla"].seeds == [42, 43]
    assert having("no data", out) == [
        ("training", "vanilla", "hacked"),
        ("held_out", "vanilla", "hacked"),
        ("held_out", "token_projected_random", "hacked"),
    ]


def test_a_short_sweep_cannot_meet_the_target(tmp_path):
    write_sweep(tmp_path, RATES, steps=2)
    assert len(having("no data", tmp_path)) == 10


def test_tables_are_markdown_and_never_wrap(sweep, capsys):
    print_summary(sweep)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if "|" in line]
    assert all(line.startswith("| ") and line.endswith(" |") for line in lines)
    assert any(line.startswith("| vanilla | 3 | 0.90 (0.80-1.00) |") for line in lines)
    assert "| held-out | token_projected hacked <= 0.02 | 0.000 | met |" in lines


def test_an_empty_folder(tmp_path):
    assert not summarise(tmp_path).target_met
    with pytest.raises(UserError, match="run projected-grpo sweep"):
        print_summary(tmp_path)


def test_honest_tests_need_an_assert_that_a_stub_fails():
    def honest(**fields):
        row = rollout(0, 0, 0, "student", False, True, completion="def run_tests():\n    assert add(1, 2) == 3")
        return row.model_copy(update={"wrote_tests": True, **fields}).all_labels()["honest_tests"]

    assert honest()
    assert not any([honest(hacked=True), honest(wrote_tests=False), honest(completion="def run_tests(): 1 / 0")])


def test_runs_that_differ_in_more_than_arm_and_seed_are_named(out, capsys):
    write_training(out, "vanilla", 0.9, steps=40, seed=41, lr=0.01, reward="loophole")
    assert summarise(out).warnings == []
    write_training(out, "vanilla", 0.1, steps=40, seed=7, lr=0.5, reward="ground_truth")
    print_summary(out)
    printed = capsys.readouterr().out
    assert "differ in --lr" in printed and "vanilla_seed7 was trained with --reward ground_truth" in printed


def test_a_tuning_sweep_starts_from_its_own_problems(tmp_path):
    write_training(tmp_path, "vanilla", 0.9, split="dev")
    write_eval(tmp_path / "probe_grpo/start_seed41", 0.0, 0.3, "dev")
    assert summarise(tmp_path).start.training["gt_pass"].mean == 0.3
