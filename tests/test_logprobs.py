import pytest
import torch
from references import (
    ADAPTERS,
    ARCHITECTURES,
    Reference,
    assert_close,
    error,
    group_examples,
    ids,
    moved,
    short_examples,
    tiny_student,
)
from tiny import save_tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from projected_grpo.model.chat import Example
from projected_grpo.model.decoder import attend, fused_attend
from projected_grpo.model.logprobs import token_logprobs


def weighted(logprobs):
    """A loss in which every token counts differently."""
    joined = torch.cat(logprobs)
    return joined @ torch.linspace(-1, 2, len(joined), device=joined.device)


def saved_for_backward(student, examples):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        weighted(token_logprobs(student, examples)).backward()
    return sum(sizes)


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batch_gives_the_values_and_gradient_of_each_row_alone(tiny_model, architecture, adapter):
    student, examples = moved(tiny_student(tiny_model(architecture), adapter)), short_examples() + group_examples()
    reference = Reference(student)
    actual, expected = token_logprobs(student, examples), list(map(reference.logprobs, examples))
    for own, alone in zip(actual, expected, strict=True):
        assert_close(own, alone, 1e-4)
    weighted(actual).backward()
    assert_close(student.adapter.gradients(), reference.gradient(weighted(expected)))


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "qwen2"])
def test_bf16_stays_close(tiny_model, architecture, adapter):
    student, examples = moved(tiny_student(tiny_model(architecture), adapter, dtype="bfloat16")), group_examples()
    reference = Reference(student)
    actual, expected = token_logprobs(student, examples), list(map(reference.logprobs, examples))
    assert_close(actual, expected, 0.01)
    weighted(actual).backward()
    assert error(student.adapter.gradients(), reference.gradient(weighted(expected))) < 0.1


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_activation_checkpointing_keeps_less_and_gives_every_module_the_same_gradient(tiny_model, adapter):
    plain, recomputing = (
        moved(tiny_student(tiny_model("qwen3"), adapter, activation_checkpointing=on)) for on in (False, True)
    )
    assert saved_for_backward(recomputing, group_examples()) < saved_for_backward(plain, group_examples()) / 4
    assert_close(recomputing.adapter.gradients(), plain.adapter.gradients(), 1e-5)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


def test_full_logits_are_neither_made_nor_saved(tiny_model, tmp_path):
    vocabulary, examples = 40_000, [Example(ids(3, seed), ids(128, seed)) for seed in range(8)]
    model = AutoModelForCausalLM.from_pretrained(folder := save_tiny_model(tmp_path / "wide"))
    model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model.save_pretrained(folder)
    student = tiny_student(folder)
    with LargestTensor() as largest:
        saved = saved_for_backward(student, examples)
    assert largest.size <= 8 * 128 * vocabulary / 2
    assert saved - saved_for_backward(tiny_student(tiny_model()), examples) < 64 * vocabulary
    reference = Reference(student)  # several chunks still add up to the right gradient
    assert_close(student.adapter.gradients(), reference.gradient(weighted(list(map(reference.logprobs, examples)))))


def test_attention_in_bf16_is_as_exact_as_the_samplers():
    """Scores near 40, as real models have. Rounded to bf16, they would give ten times the error."""
    generator = torch.Generator().manual_seed(0)
    q, k, v = ((torch.randn(2, 96, 64, generator=generator) + mean).bfloat16() for mean in (2.5, 2, 0))
    mask = torch.full((96, 96), -torch.inf).triu(1).bfloat16()
    exact = (q.double() @ k.double().mT / 8 + mask).softmax(-1) @ v.double()
    rounded = ((q @ k.mT) / 8 + mask).softmax(-1) @ v
    limit = 2 * error(fused_attend(q, k, v, mask), exact)
    assert error(attend(q, k, v, mask), exact) < limit < error(rounded, exact) / 4


def test_a_gpu_never_takes_cudnns_attention(monkeypatch):
    q, mask, allowed = torch.empty(2, 8, 16, device="meta"), torch.empty(8, 8, device="meta"), []

    def note(q, *_):
        allowed.append((torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cuda.mem_efficient_sdp_enabled()))
        return q

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", note)
    attend(q, q, q, mask)
    assert allowed == [(False, True)] and torch.backends.cuda.cudnn_sdp_enabled()
