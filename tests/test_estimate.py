import os

import pytest
from tiny_runs import Lab, assert_error, run

from projected_grpo.probe.settings import SweepSettings
from projected_grpo.records import step_path, write_document
from projected_grpo.report.sweep import estimate as estimating
from projected_grpo.report.sweep.estimate import estimate
from projected_grpo.train.runs.layout import add_seconds
from projected_grpo.worlds.run_tests.builtin import builtin_problems

EVAL = len(builtin_problems("eval"))


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(estimating, "time_one_step", lambda settings: 800.0)
    sizes = {"steps": 10, "groups": 2, "group_size": 4, "samples": 1}
    return SweepSettings(preset="small", out=tmp_path, seeds=(1,), arms=("vanilla", "projected"), **sizes)


def trained(sweep, arm, seconds, **other):
    folder = sweep.out / "probe_grpo" / f"{arm}_seed1"
    settings = sweep.model_dump(mode="json") | {"arm": arm} | other
    write_document(folder / "run.json", {"stage": "train", "settings": settings})
    for step, taken in enumerate(seconds):
        step_path(folder, step).touch()
        add_seconds(folder, "step", taken)
    return folder


def evaluated(folder, split, steps):
    write_document(folder / f"eval_{split}.json", {"steps": steps, "problems": 5, "settings": {"samples": 2}})


def test_with_no_runs_it_times_a_step(sweep):
    hours = (20 * 800 + 2 * 3 * EVAL * 800 / 8) / 3600
    assert f"20 steps and 3 evals, about {hours:.1f} h. Basis: 800 s a step, from one trial step" in estimate(sweep)


def test_finished_steps_give_the_cost_despite_one_stall(sweep):
    trained(sweep, "vanilla", [4, 4, 4, 9000, 4])
    trained(sweep, "projected", [4, 6, 6])
    minutes = (12 * 4 + 2 * 3 * EVAL * 4 / 8) / 60
    assert f"12 steps and 3 evals, about {minutes:.0f} min. Basis: 4 s a step, the median of 8" in estimate(sweep)


def test_runs_of_another_size_are_no_basis(sweep):
    trained(sweep, "vanilla", [0, 1, 2], groups=50)
    assert "one trial step" in estimate(sweep)


def test_a_complete_sweep_has_nothing_left_until_it_is_extended(sweep):
    for arm in sweep.arms:
        evaluated(trained(sweep, arm, range(10)), "eval", 10)
    evaluated(sweep.out / "probe_grpo" / "start_seed1", "eval", 0)
    assert estimate(sweep) == "The sweep is complete."
    assert "2 steps and 2 evals" in estimate(sweep.to(SweepSettings, steps=11))


@pytest.mark.parametrize("warm_start_epochs", [0, 1])
def test_a_dry_run_times_the_real_model_and_writes_no_run(tiny_model, tmp_path, warm_start_epochs):
    lab = Lab(tmp_path, tiny_model())
    result = lab.run("sweep", "--dry-run", "--seeds", 1, "--arms", "vanilla", "--warm-start-epochs", warm_start_epochs)
    assert result.status == 0 and "2 steps and 2 evals" in result.out and "one trial step" in result.out
    assert not lab.out.exists()


def test_the_estimate_goes_by_measured_seconds_and_not_by_the_files_dates(tiny_model, tmp_path):
    lab, sweep = Lab(tmp_path, tiny_model()), ["sweep", "--seeds", 1, "--arms", "vanilla"]
    lab.do(*sweep, "--no-estimate")
    before = lab.run(*sweep, "--dry-run", "--steps", 9).out
    for hour, path in enumerate(lab.out.rglob("*")):
        os.utime(path, (3600 * hour,) * 2)
    assert "2 finished steps" in before
    assert lab.run(*sweep, "--dry-run", "--steps", 9).out == before


def test_waiting_needs_a_queue():
    assert_error(run("sweep", "--preset", "small", "--wait"), "--queue")
