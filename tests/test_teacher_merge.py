import pytest
import torch
from peft import PeftModel
from references import TINY, assert_close, error, plain_logprobs, roughened, short_examples
from tiny import save_tiny_model, save_tiny_peft_adapter
from transformers import AutoModelForCausalLM

from projected_grpo.errors import UserError
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.train.models import load_teacher
from projected_grpo.train.settings import TeacherModelSettings


def teacher_of(model, teacher, **changes):
    return load_teacher(TeacherModelSettings(**TINY | {"model": model, "teacher": teacher} | changes))


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("bfloat16", 0.01)])
@pytest.mark.parametrize("architecture", ["qwen3", "qwen2", "mistral"])
def test_the_merged_teacher_matches_peft_and_not_the_base(tiny_model, tmp_path, architecture, dtype, tolerance):
    base, examples = roughened(tiny_model(architecture)), short_examples()
    adapter = save_tiny_peft_adapter(tmp_path, base)
    actual = token_logprobs(teacher_of(base, adapter, dtype=dtype), examples)
    model = AutoModelForCausalLM.from_pretrained(base)
    assert error(actual, [plain_logprobs(model, example) for example in examples]) > 0.05
    unmerged = PeftModel.from_pretrained(model, adapter, torch_device="cpu")
    assert_close(actual, [plain_logprobs(unmerged, example) for example in examples], tolerance)


def test_a_bf16_base_is_merged_in_fp32_and_rounded_once(tmp_path):
    base = save_tiny_model(tmp_path / "base", "qwen3")
    AutoModelForCausalLM.from_pretrained(base).bfloat16().save_pretrained(base)
    adapter = save_tiny_peft_adapter(tmp_path / "adapter", base)
    exact = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    exact = PeftModel.from_pretrained(exact, adapter, torch_device="cpu").merge_and_unload()
    merged = teacher_of(base, adapter, dtype="bfloat16").model
    for name, weight in exact.named_parameters():
        assert torch.equal(merged.get_parameter(name).cpu(), weight.bfloat16()), name


def test_a_whole_model_can_be_the_teacher(tiny_model):
    example, other = short_examples()[0], tiny_model(seed=1)
    expected = plain_logprobs(AutoModelForCausalLM.from_pretrained(other), example)
    assert_close(token_logprobs(teacher_of(tiny_model(), other), [example]), expected, 1e-5)


@pytest.mark.parametrize("shape", [{"hidden_size": 64}, {"num_hidden_layers": 3}], ids=str)
def test_an_adapter_for_another_model_is_refused(tiny_model, tmp_path, shape):
    adapter = save_tiny_peft_adapter(tmp_path / "adapter", save_tiny_model(tmp_path / "base", **shape))
    (tmp_path / "base").rename(tmp_path / "gone")  # as for a published adapter, whose base is no local folder
    with pytest.raises(UserError, match="does not fit"):
        teacher_of(tiny_model(), adapter)


def test_a_teacher_that_was_never_prepared_names_the_command(tiny_model):
    with pytest.raises(UserError, match="projected-grpo prepare"):
        teacher_of(tiny_model(), None)
