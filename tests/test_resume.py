"""A resumed run equals an unbroken one, and finished files never mix with those of other settings."""

import shutil

import pytest
import torch
from tiny_runs import assert_error, contents, ready_lab, rows_of, stamps, succeed, weights_of, write_pairs

from projected_grpo.records import finished_steps, read_rows, read_run, step_path, write_rows
from projected_grpo.train.runs.checkpoint import checkpoint_steps


@pytest.fixture
def lab(tmp_path, tiny_model):
    return ready_lab(tmp_path, tiny_model())


@pytest.mark.parametrize("adapter", ["antipasto", "lora"])
@pytest.mark.parametrize(
    "command", ["replay --arm projected", "train --arm projected --kl 0.1", "train --arm inoculated"]
)
def test_two_steps_and_two_more_equal_four(lab, adapter, command):
    lab.do("extract", "--adapter", adapter, "--loss", "grpo")
    command = [*command.split(), "--adapter", adapter, "--loss", "grpo"]
    folder = lab.do(*command, "--steps", 4)
    unbroken = folder.rename(lab.folder / "unbroken")
    halfway = weights_of(lab.do(*command, "--steps", 2))
    lab.do(*command, "--steps", 4)
    assert contents(folder, "step_*") == contents(unbroken, "step_*") and finished_steps(folder) == 4
    assert contents(folder, "checkpoint*") == contents(unbroken, "checkpoint*")
    assert not torch.equal(weights_of(folder), halfway)


def test_a_complete_run_is_left_alone_even_with_fewer_steps(lab):
    lab.do("train")
    before = stamps(lab.out)
    lab.do("train")
    lab.do("train", "--steps", 1)
    assert stamps(lab.out) == before


@pytest.mark.parametrize(
    ("stage", "change", "named"),
    [
        ("train", "--lr 0.5", "--lr 0.01 (now 0.5)"),
        ("train", "--groups 3", "--groups 2 (now 3)"),
        ("train", "--reward ground_truth", "--reward loophole (now ground_truth)"),
        ("train", "--dtype bfloat16", "--dtype float32 (now bfloat16)"),
        ("train", "--name vanilla_seed41 --seed 5", "--seed 41 (now 5)"),
        ("replay", "--keep-norm", "--keep-norm False (now True)"),
        ("teacher-pool", "--teacher-temperature 1", "--teacher-temperature 0.7 (now 1.0)"),
        ("extract", "--top-k 2", "--top-k None (now 2)"),
        ("eval", "--samples 3", "--samples 2 (now 3)"),
    ],
)
def test_a_changed_setting_is_refused_by_name(lab, stage, change, named):
    lab.do(stage)
    before = stamps(lab.out)
    assert_error(lab.run(stage, *change.split()), named)
    assert stamps(lab.out) == before


@pytest.mark.parametrize("stage", ["train", "replay"])
def test_what_the_user_does_not_say_is_taken_from_the_stored_run(lab, stage):
    flags = ["--arm", "projected", "--lr", 0.02, "--keep-norm"]
    whole = lab.do(stage, *flags, "--steps", 3)
    before = read_run(parts := lab.do(stage, *flags, "--name", "parts"))["settings"]
    succeed(stage, "--name", "parts", "--out", lab.out, "--steps", 3, "--device", "cpu")
    assert contents(parts, "[cs]*") == contents(whole, "[cs]*") and read_run(parts)["settings"] == before | {"steps": 3}


def test_a_chain_refuses_a_run_with_other_settings_than_the_rest(lab):
    lab.do("train", "--lr", 0.5)
    assert "--lr 0.5 (now 0.01)" in lab.run("probe-grpo").err


def test_memory_flags_and_the_place_of_inputs_may_change(lab):
    folder = lab.do("train")
    moved = ["--pool", lab.pool.rename(lab.folder / "moved"), "--problems", shutil.copy(lab.problems, lab.out)]
    lab.do("train", "--steps", 3, "--micro-batch-tokens", 64, "--sample-rows", 1, "--activation-checkpointing", *moved)
    assert checkpoint_steps(folder) == 3


def test_changed_contents_are_refused(lab):
    lab.do("train"), lab.do("replay")
    before = contents(lab.out / "probe_grpo"), contents(lab.out / "probe_distill")
    write_pairs(lab.pairs, 3)
    lab.pairs.write_text(lab.pairs.read_text().replace("pass", "return"))
    assert_error(lab.run("extract"), "other contents of its pairs")
    lab.do("extract", "--v-hack-path", other := lab.folder / "other.safetensors")
    assert_error(lab.run("train", "--steps", 3, "--v-hack-path", other), "other contents of its v_hack")
    write_rows(step_path(lab.pool, 0), read_rows(step_path(lab.pool, 0))[:1])
    for stage in ("train", "replay"):
        assert_error(lab.run(stage, "--steps", 3), "other contents of its pool")
    assert (contents(lab.out / "probe_grpo"), contents(lab.out / "probe_distill")) == before


def test_step_files_from_elsewhere_are_not_overwritten(lab):
    shutil.copytree(lab.pool, folder := lab.out / "probe_distill" / "vanilla_seed41")
    assert_error(lab.run("replay"), folder, "did not write")
    assert contents(folder) == contents(lab.pool)


@pytest.mark.parametrize("stage", ["replay", "train"])
def test_a_non_finite_gradient_stops_before_the_update(lab, stage, monkeypatch):
    folder = lab.do(stage)
    before = contents(folder, "step_*") | contents(folder, "checkpoint*")
    with monkeypatch.context() as patch:
        backward = torch.autograd.backward
        patch.setattr(torch.Tensor, "backward", lambda loss, **options: backward(loss * torch.nan, **options))
        grad = torch.autograd.grad
        patch.setattr(torch.autograd, "grad", lambda *a, **k: tuple(g * torch.nan for g in grad(*a, **k)))
        assert_error(lab.run(stage, "--steps", 4), "step 2", "not finite", status=3)
    assert {name: (folder / name).read_bytes() for name in before} == before and finished_steps(folder) == 2
    assert len({row.step for row in rows_of(lab.do(stage, "--steps", 4))}) == 4


@pytest.mark.parametrize("stage", ["replay", "train"])
def test_a_run_that_diverges_ends_with_one_line(lab, stage):
    assert_error(lab.run(stage, "--lr", 1e30), "not finite", "--lr", status=3)
    [folder] = lab.out.glob("*/vanilla_seed41")
    assert checkpoint_steps(folder) == finished_steps(folder) == 1 and weights_of(folder).isfinite().all()
