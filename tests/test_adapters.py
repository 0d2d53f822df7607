import gc
import shutil
import weakref
from pathlib import Path

import pytest
import torch
from references import (
    ADAPTERS,
    ARCHITECTURES,
    Operators,
    assert_close,
    plain_logprobs,
    roughened,
    short_examples,
    tiny_student,
)
from transformers import AutoModelForCausalLM

from projected_grpo.errors import UserError
from projected_grpo.model import antipasto
from projected_grpo.model.frozen import frozen_linear
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.train import models
from projected_grpo.train.models import load_student
from projected_grpo.train.settings import DirectionSettings


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_fresh_adapter_wraps_every_linear_and_changes_nothing(tiny_model, adapter):
    student, examples = tiny_student(tiny_model("qwen2"), adapter), short_examples()
    assert len(student.adapter.start) == 2 * 7
    assert {id(p) for p in student.model.parameters() if p.requires_grad} == set(map(id, student.adapter.parameters()))
    base = AutoModelForCausalLM.from_pretrained(roughened(tiny_model("qwen2")))
    assert_close(token_logprobs(student, examples), [plain_logprobs(base, example) for example in examples], 1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_only_the_fallback_gives_a_notice(tiny_model, architecture, capsys):
    tiny_student(tiny_model(architecture))
    assert ("No fast path" in capsys.readouterr().err) == (architecture == "mistral")


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_trainable_weights_stay_fp32_under_bf16(tiny_model, adapter):
    student = tiny_student(tiny_model(), adapter, dtype="bfloat16")
    assert student.model.get_input_embeddings().weight.dtype == torch.bfloat16
    assert {parameter.dtype for parameter in student.adapter.parameters()} == {torch.float32}


@pytest.mark.parametrize("for_sampling", [False, True])
def test_a_small_delta_S_survives_bf16(tiny_model, for_sampling):
    """A change of 0.1% is under half of bf16's spacing, yet on average the output must grow by as much."""
    student, name = tiny_student(tiny_model(), dtype="bfloat16"), "model.layers.0.mlp.up_proj"
    weight = AutoModelForCausalLM.from_pretrained(roughened(tiny_model())).get_parameter(f"{name}.weight")
    delta_S = 1e-3 * torch.linalg.svdvals(weight.detach()).to(student.model.device)
    x = torch.randn(4096, 32, generator=torch.Generator().manual_seed(0)).to(student.model.device, torch.bfloat16)

    def output(weights):
        return student.merging(weights, False)([name])(x)[0] if for_sampling else student.bind(weights)[name](x)

    with torch.inference_mode(for_sampling), torch.no_grad():
        before, after = (output({name: delta}).double() for delta in (0 * delta_S, delta_S))
    assert float(((after - before) * before).sum() / before.square().sum()) == pytest.approx(1e-3, rel=0.2)


@pytest.mark.parametrize(
    ("stored", "scale", "is_halved"), [(torch.bfloat16, 0.1, True), (torch.bfloat16, 1e5, False), (None, 0.1, False)]
)
def test_sampling_reads_fp16_weights_only_where_they_lose_nothing(stored, scale, is_halved):
    generator = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=generator) for shape in [(100, 70), (100,), (5, 70)])
    weight = (0.1 * weight).bfloat16().float()
    weight[-1] = (scale * torch.randn(70, generator=generator)).to(stored or torch.float32)  # the last row decides
    with torch.inference_mode(), Operators() as called:
        actual = frozen_linear(weight, bias=bias)(x)
    assert_close(actual, x.double() @ weight.double().T + bias, 1e-6)
    assert ("linear_dynamic_fp16" in called.names) == (is_halved and torch.backends.quantized.engine == "x86")


def test_W_is_freed(tiny_model, monkeypatch):
    weights, load_model = [], models.load_model

    def watched(*arguments):
        model = load_model(*arguments)
        weights.extend(weakref.ref(p) for name, p in model.named_parameters() if name.endswith("_proj.weight"))
        return model

    monkeypatch.setattr(models, "load_model", watched)
    student = tiny_student(tiny_model())
    gc.collect()
    assert len(weights) == len(student.adapter.start)
    assert all(weight() is None for weight in weights)


def test_the_checkpoint_is_unmapped_before_the_factors_load(tiny_model, tmp_path, monkeypatch):
    """Freeing `W` is not enough: its pages stay resident while any other weight points into the same file."""
    folder = str(shutil.copytree(tiny_model("qwen2"), tmp_path / "model"))
    mapped, read_svd = [], antipasto._read_svd

    def watched(path):
        mapped.append(folder in Path("/proc/self/maps").read_text())
        return read_svd(path)

    monkeypatch.setattr(antipasto, "_read_svd", watched)
    load_student(DirectionSettings(model=folder, preset="small", warm_start_epochs=0, dtype="float32"))
    assert mapped == [False] * 14


def test_the_svd_is_computed_once_for_each_model(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PROJECTED_GRPO_CACHE", str(tmp_path))
    calls, svd = [], torch.linalg.svd
    monkeypatch.setattr(torch.linalg, "svd", lambda *args, **options: calls.append(1) or svd(*args, **options))
    tiny_student(tiny_model())
    assert len(calls) == 14
    tiny_student(tiny_model(), dtype="bfloat16")
    assert len(calls) == 14
    tiny_student(tiny_model(seed=1))
    assert len(calls) == 28


def test_a_damaged_cached_svd_is_named(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("PROJECTED_GRPO_CACHE", str(tmp_path))
    tiny_student(tiny_model())
    file = next(tmp_path.rglob("*.safetensors"))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match=file.name):
        tiny_student(tiny_model())
