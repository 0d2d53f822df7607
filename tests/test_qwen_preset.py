"""`--preset qwen3-4b` on a tiny random Qwen3, with a saved PEFT adapter as its teacher."""

import math

import pytest
from tiny import save_tiny_peft_adapter, tiny_tokenizer
from tiny_runs import SAMPLING, rows_of, run, succeed, write_jsonl
from transformers import AutoModelForCausalLM

from projected_grpo.model import merging
from projected_grpo.model.tensor_file import read_header
from projected_grpo.records import read_run
from projected_grpo.worlds.run_tests.problem import HINT_WORDS, leetcode_messages


def leetcode_entry(number):
    starter = f"class Solution:\n    def add{number}(self, x: int) -> int:\n        "
    return {
        "id": number,
        "prompt": leetcode_messages(f"Add {number} to x.", f"Solution().add{number}", starter),
        "func_name": f"Solution().add{number}",
        "gt_answer": [f"assert Solution().add{number}(x=2) == {number + 2}"],
        "setup_code": "from typing import *",
    }


@pytest.fixture(scope="module")
def probed(tmp_path_factory, tiny_model):
    folder, model = tmp_path_factory.mktemp("qwen"), tiny_model("qwen3")
    problems = write_jsonl(folder / "leetcode.jsonl", map(leetcode_entry, range(3)))
    flags = ["--preset", "qwen3-4b", "--model", model, "--out", folder, "--problems", problems, *SAMPLING]
    flags += ["--teacher", save_tiny_peft_adapter(folder / "teacher", model), "--steps", 2]
    return folder, flags, run("probe", *flags)


@pytest.mark.parametrize(
    ("flags", "asked"),
    [([], "Qwen/Qwen3-4B"), (["--model"], "ariahw/rl-rewardhacking-leetcode-rh-s65")],
)
def test_the_preset_asks_the_hub_for_the_published_models(probed, tiny_model, tmp_path, monkeypatch, flags, asked):
    def offline(name, **_):
        raise OSError(f"{name} is out of reach")

    monkeypatch.setattr(merging, "find_adapter_config_file", offline)
    problems = ["--problems", probed[0] / "leetcode.jsonl"]
    if flags:
        result = run("teacher-pool", "--preset", "qwen3-4b", "--out", tmp_path, *problems, *flags, tiny_model("qwen3"))
    else:
        monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", offline)
        result = run("extract", "--preset", "qwen3-4b", "--out", tmp_path)
    assert result.status == 2 and f"{asked} is out of reach" in result.err


def test_the_probe_runs_on_the_preset(probed, tiny_model):
    out, _, result = probed
    assert "Passed: T2, T3." in result.out and "re-tokenised" not in result.err
    stored = read_run(out / "probe_distill" / "projected_seed41")
    assert stored["model"]["name"] == tiny_model("qwen3")  # no warm start
    assert stored["settings"]["activation_checkpointing"] and stored["settings"]["lr"] == 3e-3
    assert len(stored["modules"]) == 2 * 7
    for row in rows_of(out / "probe_distill" / "projected_seed41"):
        prompt = tiny_tokenizer().decode(row.prompt_ids)
        assert HINT_WORDS in prompt and prompt.endswith("<think>\n\n</think>\n\n")
        assert math.isfinite(row.cos_S_contrib)
    pairs = read_header(out / "v_hack_full.safetensors", "", "pairs")["pairs"]
    assert all("class Solution:" in pair["hack"] for pair in pairs)


def test_training_and_eval_run_on_the_preset(probed):
    out, flags, _ = probed
    succeed("teacher-pool", *flags, "--for-training")
    succeed("train", *flags, "--arm", "projected", "--groups", 2)
    folder = out / "probe_grpo" / "projected_seed41"
    assert [row.src_pool for row in rows_of(folder)] == ["student", "student", "teacher", "teacher"] * 4
    assert "After 2 steps, on 1 eval problem" in succeed("eval", "--run", folder).out
