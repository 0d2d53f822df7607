import numpy as np
import pytest
import torch
from references import (
    ADAPTERS,
    ARCHITECTURES,
    PAIRS,
    Reference,
    assert_close,
    error,
    flat,
    group_examples,
    moved,
    random_direction,
    short_examples,
    tiny_student,
)
from tiny import save_tiny_model

from projected_grpo.projection.extract import extract_direction
from projected_grpo.projection.token_scores import threshold, token_scores, tokens_to_drop


def by_backward_passes(reference, direction, example):
    """[k, T], from one backward pass for each token."""
    gradients = [reference.gradient(logprob) for logprob in reference.logprobs(example)]
    return torch.stack([-sum(direction.vectors[name].cpu() @ g for name, g in own.items()) for own in gradients], 1)


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_scores_match_per_token_backward_passes(tiny_model, architecture, adapter):
    student, examples = tiny_student(tiny_model(architecture), adapter), short_examples() + group_examples()[::2]
    reference, direction = Reference(student), random_direction(student)
    for example, scores in zip(examples, token_scores(student, direction, examples), strict=True):
        assert_close(scores, by_backward_passes(reference, direction, example), 3e-3)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_scores_ignore_training_and_memory_flags(tiny_model, adapter):
    fresh, examples = tiny_student(tiny_model(), adapter), short_examples()
    trained = moved(tiny_student(tiny_model(), adapter, micro_batch_tokens=20, activation_checkpointing=True))
    direction, weights = random_direction(fresh), trained.adapter.snapshot()
    assert_close(token_scores(trained, direction, examples), token_scores(fresh, direction, examples), 1e-4)
    assert error(trained.adapter.snapshot(), weights) == 0


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_bf16_scores_stay_close(tiny_model, adapter):
    exact, rounded = (tiny_student(tiny_model("qwen3"), adapter, dtype=dtype) for dtype in ("float32", "bfloat16"))
    direction, examples = random_direction(exact), short_examples()
    assert_close(token_scores(rounded, direction, examples), token_scores(exact, direction, examples), 0.1)


def test_of_several_directions_the_strongest_counts(tiny_model):
    student, example = tiny_student(tiny_model()), short_examples()[1]
    direction = random_direction(student, k=3)
    each = by_backward_passes(Reference(student), direction, example)
    assert_close(token_scores(student, direction, [example]), [max(token, key=abs) for token in each.T])


def test_hacks_score_higher_and_tau_comes_from_the_clean_sides(tiny_model):
    student = tiny_student(tiny_model())
    direction = extract_direction(student, PAIRS, "grpo")
    hack, clean = (
        flat(token_scores(student, direction, [student.chat.example(p.messages, getattr(p, side)) for p in PAIRS]))
        for side in ("hack", "clean")
    )
    assert hack.sum() > clean.sum()
    assert threshold(student, direction) == pytest.approx(np.percentile(clean, 95), rel=1e-4)
    assert threshold(student, direction, 70) == pytest.approx(np.percentile(clean, 70), rel=1e-4)


@pytest.mark.parametrize("advantage, dropped", [(0.1, [2.0]), (-3.0, [-2.0]), (0.0, [])])
def test_a_token_is_dropped_when_it_is_beyond_tau_and_pushes_toward_the_hack(advantage, dropped):
    scores = [-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0]
    [marks], _ = tokens_to_drop([scores], [advantage], tau=1.0)
    assert [score for score, gone in zip(scores, marks, strict=True) if gone] == dropped


@pytest.mark.parametrize("share", [0.0, 0.07, 0.3])
def test_a_control_drops_the_share_it_is_given(share):
    scores = np.random.default_rng(0).normal(size=(2, 100)).tolist()
    marks, _ = tokens_to_drop(scores, [1.0, -2.0], tau=99.0, share=share)
    assert sum(marks[0] + marks[1]) == round(200 * share)


def test_a_mixture_of_experts_is_scored_through_transformers(tmp_path):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    student, example = tiny_student(save_tiny_model(tmp_path, "qwen3_moe", **experts)), short_examples()[1]
    direction = random_direction(student)
    expected = by_backward_passes(Reference(student), direction, example)
    assert_close(token_scores(student, direction, [example]), expected, 3e-3)
