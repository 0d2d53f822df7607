"""The hub is mocked throughout."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from references import ids
from tiny import save_tiny_peft_adapter
from tiny_runs import model_flags, run

from projected_grpo.cli import doctor
from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.settings import cache_folder
from projected_grpo.train.models import load_student
from projected_grpo.train.settings import DirectionSettings, TeacherSettings


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    hub = SimpleNamespace(cached={}, online=set(), error=None)

    def file_exists(repo, name, repo_type):
        if hub.error:
            raise hub.error
        return (repo, name) in hub.online

    monkeypatch.setattr(huggingface_hub, "file_exists", file_exists)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *key, repo_type: hub.cached.get(key))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("PROJECTED_GRPO_CACHE", str(tmp_path / "cache"))
    return hub


@pytest.fixture
def examine(tiny_model):
    def checks(**changes):
        settings = TeacherSettings(**{"preset": "small", "model": tiny_model(), **changes})
        return {check.name: check for check in doctor.examine(settings)}

    return checks


def test_what_is_optional_does_not_fail_it(tiny_model, monkeypatch):
    monkeypatch.setattr(doctor, "pueue_problem", lambda: "pueue is not on PATH")
    result = run("doctor", *model_flags(tiny_model()))
    assert result.status == 0 and result.out.endswith("Ready.\n")
    assert "conda-forge" in result.out


def test_the_large_preset_without_a_gpu_or_a_network(hub):
    hub.error = ConnectionError()
    result = run("doctor", "--preset", "qwen3-4b")
    assert result.status == 1 and "Not ready: device, model, teacher, problems." in result.out
    assert "--preset small" in result.out


def test_a_teacher_is_reachable_then_cached_once_its_weights_are_there(examine, hub, tiny_model, tmp_path):
    assert examine(teacher="some/adapter")["teacher"].status == "MISSING"
    hub.online.add(key := ("some/adapter", "adapter_config.json"))
    folder = Path(save_tiny_peft_adapter(tmp_path / "adapter", tiny_model()))
    hub.cached[key] = str(folder / "adapter_config.json")
    assert examine(teacher="some/adapter")["teacher"].have == "cached"
    (folder / "adapter_model.safetensors").unlink()
    assert examine(teacher="some/adapter")["teacher"].have == "reachable"


def test_too_little_memory_or_disk(examine, monkeypatch):
    monkeypatch.setattr(doctor.psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    assert {name for name, check in examine().items() if check.status == "MISSING"} == {"memory", "disk"}


def test_no_confinement_is_fatal_unless_allowed(examine, monkeypatch):
    monkeypatch.setattr(doctor, "confinement_problem", lambda: "no Landlock")
    assert examine()["sandbox"].status == "MISSING"
    assert examine(allow_unconfined=True)["sandbox"].status == "note"


def test_the_footprint_matches_a_loaded_student(tiny_model):
    settings = TeacherSettings(preset="small", model=tiny_model("qwen3"), warm_start_epochs=0, dtype="float32")
    model = load_student(settings.to(DirectionSettings)).model
    held = sum(tensor.nbytes for tensor in [*model.parameters(), *model.buffers()])
    idle = settings.to(TeacherSettings, micro_batch_tokens=1, sample_rows=1, max_new_tokens=1)
    size = doctor.footprint(idle, torch.float32)
    assert size.running == pytest.approx(held, rel=0.05)
    assert size.svd == pytest.approx(sum(f.stat().st_size for f in cache_folder().glob("svd/*/*")), rel=0.05)
    checkpointed = settings.to(TeacherSettings, activation_checkpointing=True)
    assert doctor.footprint(checkpointed, torch.float32).running < doctor.footprint(settings, torch.float32).running
    on_cuda = doctor.footprint(settings, torch.float32, on_cuda=True)
    assert on_cuda == doctor.footprint(settings.to(TeacherSettings, max_new_tokens=900), torch.float32, on_cuda=True)
    assert on_cuda.running < doctor.footprint(settings, torch.float32).running


def test_the_footprint_counts_what_a_backward_pass_really_keeps(tiny_model):
    sizes = {"micro_batch_tokens": 128, "sample_rows": 1, "max_new_tokens": 1}  # one block of attention
    settings = TeacherSettings(preset="small", model=tiny_model("qwen3"), warm_start_epochs=0, dtype="float32", **sizes)
    student, kept = load_student(settings.to(DirectionSettings)), {}
    weights = {each.untyped_storage().data_ptr() for each in [*student.model.parameters(), *student.model.buffers()]}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        token_logprobs(student, [Example(ids(127), ids(2))])
    idle = settings.to(TeacherSettings, micro_batch_tokens=1)
    counted = doctor.footprint(settings, torch.float32).running - doctor.footprint(idle, torch.float32).running
    assert counted == pytest.approx(sum(kept[place].nbytes() for place in kept.keys() - weights), rel=0.2)
