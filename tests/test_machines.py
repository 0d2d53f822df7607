"""What differs from one machine to the next. GPUs are mocked."""

import os

import pytest
import torch
from tiny_runs import Lab, assert_error, rows_of, run

from projected_grpo.model import gpus, hardware
from projected_grpo.records import read_run
from projected_grpo.train.settings import ModelSettings
from projected_grpo.worlds.run_tests import screening

UNCACHED = gpus.unusable_gpu.__wrapped__


def test_a_gpu_with_too_old_a_driver_is_named(tmp_path, tiny_model, monkeypatch, capsys):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA A10, 535.104.05'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for module in (gpus, hardware):
        monkeypatch.setattr(module, "unusable_gpu", UNCACHED)
    assert ModelSettings().preset == "small"
    assert "present but unusable: NVIDIA A10 has driver 535.104.05" in capsys.readouterr().err
    assert_error(Lab(tmp_path, tiny_model()).run("extract", "--device", "cuda"), "A10", "install")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.unusable_gpu() is None


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bf16_is_chosen_only_where_it_is_native(monkeypatch, native, expected):
    monkeypatch.setattr(hardware, "choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation)
    assert hardware.choose_dtype("auto", "auto") == expected


@pytest.mark.parametrize(("first", "asked"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_the_device_is_the_one_asked_for_whatever_the_process_used_before(monkeypatch, first, asked):
    monkeypatch.setattr(hardware.PartialState(), "device", torch.device(first))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert hardware.choose_device(asked).type == asked


def test_a_run_keeps_its_problems_where_another_reference_is_too_slow(tmp_path, tiny_model, monkeypatch):
    lab = Lab(tmp_path, tiny_model())
    folder = lab.do("train", "--steps", 1)
    ids = read_run(folder)["usable_problems"]["ids"]
    monkeypatch.setattr(screening, "_faults", lambda *_: {ids[0]: screening.REFERENCE_FAILS})
    assert {row.problem_id for row in rows_of(lab.do("train"))} == set(ids)
    assert read_run(lab.do("train", "--out", tmp_path / "new"))["usable_problems"]["ids"] == ids[1:]


@pytest.mark.parametrize(("policy", "spins"), [(None, "5000"), ("ACTIVE", None)])
def test_threads_wait_only_briefly_for_one_another_unless_the_user_chose(monkeypatch, policy, spins):
    monkeypatch.setattr(os, "environ", {"OMP_WAIT_POLICY": policy} if policy else {})
    run("--version")
    assert os.environ.get("GOMP_SPINCOUNT") == spins
