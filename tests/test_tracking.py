"""Metrics reach TensorBoard for real, and Weights & Biases through a stand-in for its client."""

import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import pytest
from tiny_runs import assert_error, ready_lab, rows_of

from projected_grpo.records import step_files


@pytest.fixture
def lab(tmp_path, tiny_model):
    return ready_lab(tmp_path, tiny_model())


@pytest.mark.parametrize(("stage", "reward"), [("replay", 3.5), ("train", 0.0)])
def test_tensorboard_gets_each_step_once_across_a_resume(lab, stage, reward):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    lab.do(stage, "--tracker", "tensorboard")
    folder = lab.do(stage, "--tracker", "tensorboard", "--steps", 3)
    events = reader.EventAccumulator(str(folder / "tensorboard")).Reload()
    losses = {row.step: row.loss for row in rows_of(folder)}
    assert [(e.step, e.value) for e in events.Scalars("loss")] == [(s, pytest.approx(losses[s])) for s in range(3)]
    assert [event.value for event in events.Scalars("reward")] == [reward] * 3  # in training, the student's alone


def test_tracking_is_off_by_default(lab):
    assert not list(lab.do("replay").glob("*/"))


def test_a_missing_tracker_is_named_before_any_step(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    assert_error(lab.run("replay", "--tracker", "wandb"), "pip install wandb")
    assert not step_files(lab.out / "probe_distill" / "vanilla_seed41")


def test_wandb_gets_each_step(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", client := MagicMock(__spec__=ModuleSpec("wandb", None)))
    folder = lab.do("replay", "--tracker", "wandb")
    client.init.assert_called_once_with(project="projected-grpo", name=folder.name, dir=folder)
    logged = {call.kwargs["step"]: call.args[0]["loss"] for call in client.init.return_value.log.call_args_list}
    assert logged == {row.step: row.loss for row in rows_of(folder)}
    client.init.return_value.finish.assert_called_once()
