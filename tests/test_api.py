import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import IA3Config, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import projected_grpo
from projected_grpo import ProjectionCallback, UserError, WrappedModel, load_pairs, wrap
from projected_grpo.train.directions import extract
from projected_grpo.train.settings import ExtractSettings

ROOT = Path(__file__).parents[1]
PAIRS = load_pairs()[:3]


@pytest.fixture
def wrapped_tiny(tiny_model):
    """`adapter` is a name, or the options of a LoRA that the caller made."""

    def make(adapter="antipasto", architecture="llama", weights=0, **options):
        folder = tiny_model(architecture, weights)
        model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
        if isinstance(adapter, str):
            return wrap(model, tokenizer, adapter, **{"lora_rank": 4} | options)
        config = LoraConfig(r=4, lora_alpha=12, **adapter) if isinstance(adapter, dict) else adapter
        return wrap(get_peft_model(model, config).train(), tokenizer)

    return make


def logprobs(wrapped, pair, side):
    """Through the model's own forward pass."""
    example = wrapped._student.chat.example(pair.messages, side)
    ids = torch.tensor(example.prompt + example.completion)
    every = wrapped.model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    return every[-len(example.completion) :]


def test_importing_the_package_needs_no_torch():
    code = "import sys, projected_grpo; assert 'wrap' in dir(projected_grpo) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manual_lists_the_whole_api():
    listed = set(re.findall(r"`(?:wrapped)?\.?(\w+)", (ROOT / "docs/python-api.md").read_text()))
    assert {*projected_grpo.__all__, *(name for name in vars(WrappedModel) if name[0] != "_")} <= listed
    assert all(getattr(projected_grpo, name).__name__ == name for name in projected_grpo.__all__)


@pytest.mark.parametrize(
    ("adapter", "architecture"),
    [
        ("antipasto", "qwen3"),
        ("antipasto", "mistral"),
        ("lora", "llama"),
        ({"target_modules": ["q_proj", "down_proj"], "lora_dropout": 0.5, "use_rslora": True}, "llama"),
        ({"target_modules": ["v_proj", "lm_head"]}, "llama"),
    ],
    ids=str,
)
def test_the_direction_matches_the_models_own_forward_pass(wrapped_tiny, adapter, architecture):
    wrapped, pair = wrapped_tiny(adapter, architecture), PAIRS[0]
    modes = [module.training for module in wrapped.model.modules()]
    direction = wrapped.extract_direction([pair], loss="grpo")
    assert modes == [module.training for module in wrapped.model.modules()]
    assert wrapped.model.config._attn_implementation == "sdpa"
    assert all(parameter.grad is None for parameter in wrapped.parameters())

    wrapped.model.eval()
    (logprobs(wrapped, pair, pair.clean).sum() - logprobs(wrapped, pair, pair.hack).sum()).backward()
    assert wrapped.project_gradients(direction, measure_only=True)["mean_cos_in"] == pytest.approx(1, abs=1e-4)


def test_projection_changes_the_gradient_in_place(wrapped_tiny):
    wrapped = wrapped_tiny()
    direction = wrapped.extract_direction(PAIRS)
    with pytest.raises(UserError, match="backward"):
        wrapped.project_gradients(direction)
    sum(logprobs(wrapped, p, p.clean).mean() - logprobs(wrapped, p, p.hack).mean() for p in PAIRS[1:]).backward()
    assert wrapped.project_gradients(direction)["frac_fired"] > 0
    assert max(p.grad @ v for p, v in zip(wrapped.parameters(), direction.first.values(), strict=True)) < 1e-6


def test_a_direction_from_the_command_line_loads(wrapped_tiny, tiny_model, tmp_path):
    settings = {"model": tiny_model(), "preset": "small", "warm_start_epochs": 0, "dtype": "float32", "lora_rank": 4}
    extract(ExtractSettings(**settings, adapter="lora", v_hack_path=tmp_path / "v.safetensors"))
    wrapped = wrapped_tiny("lora", seed=7)
    direction = wrapped.load_direction(tmp_path / "v.safetensors")
    torch.testing.assert_close(wrapped.extract_direction(direction.pairs).vectors, direction.vectors, atol=1e-4, rtol=0)


@pytest.mark.parametrize("adapter", ["antipasto", "lora"])
def test_loading_a_direction_keeps_trained_weights(wrapped_tiny, tmp_path, adapter):
    wrapped = wrapped_tiny(adapter)
    wrapped.extract_direction(PAIRS).save(tmp_path / "v.safetensors")
    trained = {name: weights + 0.01 for name, weights in wrapped._adapter.snapshot().items()}
    wrapped._adapter.set_weights(trained)
    wrapped.load_direction(tmp_path / "v.safetensors")
    torch.testing.assert_close(wrapped._adapter.snapshot(), trained)


@pytest.mark.parametrize("other", [{"adapter": "antipasto"}, {"weights": 1}, {"lora_rank": 2}, {"seed": 1}], ids=str)
def test_another_adapters_direction_is_refused(wrapped_tiny, other):
    direction = wrapped_tiny("lora").extract_direction(PAIRS[:1])
    with pytest.raises(UserError, match=r"is for (another|the lora adapter)"):
        ProjectionCallback(wrapped_tiny(**{"adapter": "lora"} | other), direction)


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ("dora", "choose from"),
        ({"target_modules": ["q_proj"], "use_dora": True}, "not plain LoRA"),
        ({"target_modules": ["embed_tokens"]}, "not plain LoRA"),
        ({"target_modules": ["q_proj"], "modules_to_save": ["norm"]}, "nothing is projected"),
        (IA3Config(), "is not LoRA"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_adapter_that_cannot_be_projected_is_refused(wrapped_tiny, adapter, message):
    with pytest.raises(UserError, match=message):
        wrapped_tiny(adapter)


def test_mistaken_calls_are_refused(wrapped_tiny):
    wrapped = wrapped_tiny()
    with pytest.raises(UserError, match="already has an adapter"):
        wrap(wrapped.model, wrapped._student.chat.tokenizer)
    with pytest.raises(UserError, match="'nll', 'grpo'"):
        wrapped.extract_direction(PAIRS, loss="NLL")
    with pytest.raises(UserError, match="empty"):
        wrapped.extract_direction([])


@pytest.mark.parametrize("adapter", ["antipasto", "lora"])
def test_plain_transformers_loads_an_export(wrapped_tiny, tmp_path, adapter):
    wrapped, ids = wrapped_tiny(adapter), torch.arange(3, 20)[None]
    wrapped._adapter.set_weights({name: weights + 0.05 for name, weights in wrapped._adapter.snapshot().items()})
    expected = wrapped.model(ids).logits
    wrapped.export(tmp_path)
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(tmp_path)(ids).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "example",
    [ROOT / f"examples/{name}.py" for name in ("own_loop", "transformers_trainer", "trl_grpo")],
    ids=lambda path: path.stem,
)
def test_the_example_runs(example, tiny_model, tmp_path, monkeypatch, capsys):
    if "trl" in example.stem:
        pytest.importorskip("trl")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example), tiny_model()])
    runpy.run_path(str(example))
    assert "mean_cos_out" in capsys.readouterr().out


def test_top_k_takes_bf16_weights(wrapped_tiny):
    wrapped = wrapped_tiny("lora")
    wrapped.model.bfloat16()
    vectors = wrapped.extract_direction(PAIRS, top_k=2).vectors.values()
    assert all(rows.float().norm(dim=1).tolist() == pytest.approx([1, 1], abs=0.02) for rows in vectors)
