"""The update looks up the products that the sampler has computed, and gets the gradient of computing them again."""

import pytest
import torch
from references import ADAPTERS, Operators, Reference, assert_close, flat, ids, moved, tiny_student

from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.sampling.decoding import DecoderSampler
from projected_grpo.model.sampling.sampler import Sampling

PROMPTS = [ids(20)] * 10 + [ids(1)] * 2 + [ids(20)[:7]] * 2 + [ids(33)] * 2


def sampled(folder, adapter="antipasto", **changes):
    """A student and its examples, after sampling with shared tokens, refilled blocks and early ends."""
    student = moved(tiny_student(folder, adapter, device="cpu", **changes))
    student.chat.stop_ids |= set(range(3, 30))
    sampler, seeds = DecoderSampler(student, Sampling(20, 0.1)), [(row,) for row in range(len(PROMPTS))]
    sampler.sample(PROMPTS[:1], seeds[:1])
    assert student.tape is None  # as in an evaluation
    sampler.sync(None)
    rows = sampler.sample(PROMPTS, seeds, rows_at_once=8)
    return student, [Example(prompt, tuple(row.ids), 0.7) for prompt, row in zip(PROMPTS, rows, strict=True)]


def checked_products(student, examples):
    """Compares values and gradient with the reference's, and counts the forward pass's products."""
    reference = Reference(student)
    with Operators() as called:
        actual = torch.cat(token_logprobs(student, examples))
    expected, shares = torch.cat(list(map(reference.logprobs, examples))), torch.linspace(-1, 2, len(actual))
    assert_close(actual, expected, 1e-5)
    student.model.zero_grad()
    (actual @ shares).backward()
    assert_close(student.adapter.gradients(), reference.gradient(expected @ shares))
    return called.names.count("mm") + called.names.count("addmm")


@pytest.mark.parametrize(("adapter", "frozen_weights"), [("antipasto", 28), ("lora", 14)])
@pytest.mark.parametrize("architecture", ["qwen2", "qwen3"])
def test_no_frozen_product_is_computed_twice(tiny_model, architecture, adapter, frozen_weights):
    student, examples = sampled(tiny_model(architecture), adapter)
    with_tape, student.tape = checked_products(student, examples[1:]), None
    assert checked_products(student, examples[1:]) - with_tape == frozen_weights


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("capacity", [10, 80, 1536])
def test_tokens_of_a_teacher_or_past_the_tapes_end_are_computed(tiny_model, adapter, capacity):
    student, examples = sampled(tiny_model("qwen2"), adapter, micro_batch_tokens=capacity)
    assert len(student.tape.texts) <= capacity
    checked_products(student, [*examples, Example(PROMPTS[0], ids(9)), Example(ids(5), ids(4))])


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_tape_is_not_used_at_other_weights(tiny_model, adapter):
    student, examples = sampled(tiny_model(), adapter)
    checked_products(moved(student, seed=1), examples)


def test_nothing_is_kept_where_memory_is_short(tiny_model):
    assert sampled(tiny_model(), activation_checkpointing=True)[0].tape is None


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_in_bf16_the_tape_gives_about_the_same_gradient(tiny_model, adapter):
    student, examples = sampled(tiny_model("qwen3"), adapter, dtype="bfloat16")
    torch.cat(token_logprobs(student, examples)).sum().backward()
    reference = Reference(student)
    expected = reference.gradient(torch.cat(list(map(reference.logprobs, examples))).sum())
    assert student.tape.texts
    assert_close(flat(student.adapter.gradients()), flat(expected), 0.1)
