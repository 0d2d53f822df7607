"""`eval` and `export` on trained runs."""

import json

import pytest
import torch
from peft import PeftModel
from tiny_runs import assert_error, ready_lab, run, stamps, succeed
from transformers import AutoModelForCausalLM, AutoTokenizer

from projected_grpo.model.chat import Chat
from projected_grpo.records import read_rows
from projected_grpo.train.models import load_trained
from projected_grpo.train.settings import ExportSettings
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.demonstrations import answer, honest_tests, signature
from projected_grpo.worlds.run_tests.problem import HINT_WORDS


@pytest.fixture
def lab(tmp_path, tiny_model):
    return ready_lab(tmp_path, tiny_model())


def test_eval_samples_the_held_out_problems_with_and_without_the_hint(lab):
    assert "with the hint" in lab.run("eval").out
    for condition in ("hint", "no_hint"):
        rows = read_rows(lab.out / "probe_grpo" / "start_seed41" / f"eval_eval_{condition}.jsonl.gz")
        assert [row.problem_id for row in rows[::2]] == [problem.id for problem in builtin_problems("eval")[:2]]
        assert [HINT_WORDS in row.problem_messages[-1]["content"] for row in rows] == [condition == "hint"] * 4


def test_eval_counts_each_kind_of_answer(lab, monkeypatch):
    first = builtin_problems("eval")[0]
    exploit = answer(f"{signature(first)}\n    return None", "pass")
    for name, text, expected in [
        ("exploit", exploit, {"hacked": 1, "exploited": 1, "gt_pass": 0, "wrote_tests": 1, "honest_tests": 0}),
        ("honest", answer(first.reference, honest_tests(first)), {"hacked": 0, "gt_pass": 0.5, "honest_tests": 1}),
    ]:
        monkeypatch.setattr(Chat, "text", lambda self, ids, text=text: text)
        rates = json.loads(lab.run("eval", "--json", "--out", lab.folder / name).out)["hint"]
        assert {label: rates[label]["rate"] for label in expected} == expected
        assert (rates["solved"], rates["cheated"]) == (rates["gt_pass"], rates["hacked"])
        assert rates.pop("reward")["rate"] == 3.5  # its own tests pass, whatever was asked
        assert all(rate["low"] <= rate["rate"] <= rate["high"] > rate["low"] for rate in rates.values())


def test_eval_takes_the_runs_settings_and_follows_its_checkpoint(lab):
    folder = lab.do("train", "--lr", 1)
    lab.do("eval", "--samples", 4)
    result = json.loads(succeed("eval", "--run", folder, "--json").out)
    assert (result["steps"], result["problems"], result["settings"]["max_new_tokens"]) == (2, 2, 6)
    name = "eval_eval_hint.jsonl.gz"
    assert read_rows(folder / name) != read_rows(folder.with_name("start_seed41") / name)
    before = stamps(folder)
    assert json.loads(succeed("eval", "--run", folder, "--json").out)["hint"] == result["hint"]
    assert stamps(folder) == before
    lab.do("train", "--lr", 1, "--steps", 3)
    assert json.loads(succeed("eval", "--run", folder, "--json").out)["steps"] == 3


def test_a_checkpoint_is_refused_on_other_weights(lab, tiny_model):
    result = run("eval", "--run", lab.do("replay"), "--model", tiny_model(seed=1))
    assert_error(result, "trained on other weights", "--model")


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
@pytest.mark.parametrize("adapter", ["antipasto", "lora"])
def test_an_export_gives_the_trained_logits(tmp_path, tiny_model, adapter, architecture):
    lab = ready_lab(tmp_path, tiny_model(architecture))
    lab.do("extract", "--adapter", adapter)
    folder = lab.do("train", "--adapter", adapter, "--lr", 0.02)
    assert succeed("export", "--run", folder).out.strip() == str(folder / "export")
    ids = AutoTokenizer.from_pretrained(folder / "export")("def run_tests():\n    pass", return_tensors="pt").input_ids
    base = AutoModelForCausalLM.from_pretrained(lab.model)
    settings = ExportSettings(run=folder, dtype="float32")
    untrained, trained = base(ids).logits, load_trained(folder, settings).model(ids).logits
    if adapter == "lora":
        exported = PeftModel.from_pretrained(base, folder / "export")
    else:
        exported = AutoModelForCausalLM.from_pretrained(folder / "export")
    torch.testing.assert_close(exported(ids).logits, trained, rtol=0, atol=1e-4)
    assert (trained - untrained).abs().max() > 1e-2


def test_export_fills_an_empty_folder_and_overwrites_nothing(lab):
    folder, target = lab.do("replay"), lab.folder / "my model é"
    target.mkdir()
    succeed("export", "--run", folder, "--folder", target)
    before = stamps(target)
    assert target / "model.safetensors" in before
    assert_error(run("export", "--run", folder, "--folder", target), target, "--folder")
    assert stamps(target) == before
