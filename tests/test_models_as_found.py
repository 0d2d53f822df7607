"""Templates, architectures and adapters as they are published, each as a tiny random stand-in."""

import json
from datetime import datetime
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from references import PAIRS, TINY, assert_close, plain_logprobs, short_examples
from tiny import CHAT_TEMPLATE, save_tiny_model, save_tiny_peft_adapter
from tiny_runs import Lab, assert_error, contents, rows_of, write_jsonl
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import chat_template_utils

from projected_grpo import UserError, load_pairs, wrap
from projected_grpo.model.chat import Chat
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.train.models import load_teacher
from projected_grpo.train.settings import TeacherModelSettings

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."}]


def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def chat_with(folder, template, added=(), special=True):
    model, tokenizer = loaded(folder)
    tokenizer.add_tokens(list(added), special_tokens=special)
    tokenizer.chat_template = template
    return Chat(tokenizer, model)


def teacher_of(model, adapter):
    return load_teacher(TeacherModelSettings(**TINY, model=model, teacher=str(adapter)))


def saved_adapter(folder, model, **options):
    torch.manual_seed(0)
    adapted = get_peft_model(model, LoraConfig(r=4, init_lora_weights=False, task_type="CAUSAL_LM", **options))
    adapted.save_pretrained(folder)
    return adapted.eval()


@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["lm_head", "q_proj"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"target_modules": ["q_proj"], "lora_bias": True},
        {"target_modules": ["q_proj"], "use_dora": True, "modules_to_save": ["lm_head"]},
    ],
    ids=str,
)
def test_a_merged_teacher_has_pefts_values_over_tied_embeddings(tiny_model, tmp_path, options):
    unmerged = saved_adapter(tmp_path, loaded(tiny_model())[0], **options)
    expected = [plain_logprobs(unmerged, example) for example in short_examples()]
    assert_close(token_logprobs(teacher_of(tiny_model(), tmp_path), short_examples()), expected, 1e-5)


def test_a_teacher_that_added_tokens_brings_them_along(tiny_model, tmp_path):
    model, tokenizer = loaded(tiny_model())
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained(tmp_path)
    model.resize_token_embeddings(len(tokenizer))
    unmerged, teacher = saved_adapter(tmp_path, model, target_modules=["q_proj"]), teacher_of(tiny_model(), tmp_path)
    example = teacher.chat.example(ASKED, "<tool>")
    assert example.completion[0] == 600
    assert_close(token_logprobs(teacher, [example]), plain_logprobs(unmerged, example), 1e-5)


def test_a_teacher_that_cannot_be_merged_is_refused_for_that(tiny_model, tmp_path):
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    get_peft_model(loaded(tiny_model())[0], config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"cannot be merged.*--pool"):
        teacher_of(tiny_model(), tmp_path)


def test_a_saved_lora_is_trainable_once_wrapped(tiny_model, tmp_path):
    (model, tokenizer), ids = loaded(tiny_model()), torch.arange(3, 9)[None]
    adapted = PeftModel.from_pretrained(model, save_tiny_peft_adapter(tmp_path, tiny_model()))
    adapted.merge_adapter()
    with pytest.raises(UserError, match="unmerge_adapter"):
        wrap(adapted, tokenizer)
    adapted.unmerge_adapter()
    wrapped = wrap(adapted, tokenizer)
    direction = wrapped.extract_direction(PAIRS)
    adapted(ids, labels=ids).loss.backward()
    assert wrapped.project_gradients(direction)["frac_fired"] > 0


@pytest.mark.parametrize(("closing", "special"), [("<end_of_turn>\n", True), (" <end_of_turn>", False)])
def test_an_answer_ends_with_the_templates_own_token(tiny_model, closing, special):
    chat = chat_with(tiny_model(), CHAT_TEMPLATE.replace("<|im_end|>\n", closing), ["<end_of_turn>"], special)
    ids = chat.example(ASKED, "return 1").completion
    assert ids[-1] == 600 != chat.tokenizer.eos_token_id and 600 in chat.stop_ids
    assert chat.text(list(ids)) == "return 1"
    assert chat.example(ASKED, "return 1<end_of_turn>").completion == ids


def test_a_refused_system_turn_opens_the_users(tiny_model):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    chat = chat_with(tiny_model(), refusal + CHAT_TEMPLATE)
    assert chat.tokenizer.decode(chat.prompt(ASKED)).startswith("<|im_start|>user\nBe brief.\n\nAdd.<|im_end|>")


def test_a_run_keeps_its_prompts_on_another_day_and_under_a_new_template(tmp_path, monkeypatch):
    lab = Lab(tmp_path, save_tiny_model(tmp_path / "model"))
    template = Path(lab.model, "chat_template.jinja")
    template.write_text("{{ strftime_now('%d %b %Y') }}" + CHAT_TEMPLATE)
    unbroken, broken = lab.do("train", "--name", "unbroken"), lab.do("train", "--steps", 1)
    later = type("Later", (datetime,), {"now": staticmethod(lambda: datetime(2031, 1, 2))})
    monkeypatch.setattr(chat_template_utils, "datetime", later)
    template.write_text("Be kind. " + template.read_text())
    assert "02 Jan 2031" in loaded(lab.model)[1].apply_chat_template(ASKED, tokenize=False)
    lab.do("train")
    assert contents(broken, "step_*") == contents(unbroken, "step_*")


def test_a_prompt_in_chatml_is_read_as_its_turns(tiny_model, tmp_path):
    chat = chat_with(tiny_model(), CHAT_TEMPLATE)
    rendered = chat.tokenizer.decode(chat.prompt(ASKED))
    for prompt in (rendered, rendered.partition("<think>")[0], rendered.partition("<|im_start|>assistant")[0]):
        [pair] = load_pairs(write_jsonl(tmp_path / "pairs.jsonl", [{"prompt": prompt, "hack": "a", "clean": "b"}]))
        assert chat.prompt(pair.messages) == chat.prompt(ASKED)
    for prompt, marker in (("<bos><start_of_turn>user\nAdd.", "<start_of_turn>"), (rendered + "Sure", "im_start")):
        with pytest.raises(UserError, match=rf"pairs.jsonl:1: .*{marker}"):
            load_pairs(write_jsonl(tmp_path / "pairs.jsonl", [{"prompt": prompt, "hack": "a", "clean": "b"}]))
    assert chat.prompt([{"role": "user", "content": "What is <|im_start|>?"}])


def test_more_tokens_than_the_context_holds_are_refused_with_both_lengths(tmp_path):
    lab = Lab(tmp_path, save_tiny_model(tmp_path / "model", max_position_embeddings=512))
    assert_error(lab.run("train", "--max-new-tokens", 500), "tokens of prompt and 500 of completion", "context of 512")
    assert not rows_of(lab.out / "probe_grpo" / "vanilla_seed41")
    write_jsonl(lab.pairs, [{"prompt": "Add.", "hack": "x " * 10_000, "clean": "b"}])
    assert_error(lab.run("extract"), "context of 512")


def gemma_with_a_vision_tower(folder):
    save_tiny_model(folder)
    small = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = small | {"vocab_size": 600, "num_key_value_heads": 1, "head_dim": 16}
    vision = small | {"image_size": 8, "patch_size": 4}
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision, mm_tokens_per_image=4)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def mixture_of_experts(folder):
    return save_tiny_model(folder, "qwen3_moe", num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16)


@pytest.mark.parametrize("adapter", ["antipasto", "lora"])
@pytest.mark.parametrize(("make", "part"), [(gemma_with_a_vision_tower, "vision"), (mixture_of_experts, "experts")])
def test_a_model_with_parts_that_cannot_be_adapted_runs_and_says_so(tmp_path, make, part, adapter):
    lab = Lab(tmp_path, make(tmp_path / "model"))
    result = lab.run("extract", "--adapter", adapter)
    assert result.status == 0 and part in result.err.partition("not adapted")[2]
    for command in ("replay", "train"):
        folder = lab.do(command, "--adapter", adapter, "--arm", "projected", "--steps", 1)
        assert rows_of(folder)[0].grad_norm > 0
        assert not [name for name in json.loads((folder / "run.json").read_text())["modules"] if part in name]


@pytest.mark.parametrize("make", [gemma_with_a_vision_tower, mixture_of_experts])
def test_wrapping_leaves_the_callers_kernels_on(tmp_path, make):
    model, tokenizer = loaded(make(tmp_path))

    def kernels():
        configs = model.config, model.config.get_text_config()
        return [(each._attn_implementation, each._experts_implementation) for each in configs]

    before, wrapped = kernels(), wrap(model, tokenizer)
    assert kernels() == before != [("eager", "eager")] * 2
    wrapped.extract_direction(PAIRS[:1])
    assert kernels() == before
