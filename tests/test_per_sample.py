import pytest
import torch
from references import (
    ADAPTERS,
    ARCHITECTURES,
    Reference,
    assert_close,
    flat,
    group_examples,
    moved,
    random_direction,
    short_examples,
    tiny_student,
)

from projected_grpo.model import per_sample
from projected_grpo.model.per_sample import per_sample_gradients
from projected_grpo.projection import alignment
from projected_grpo.projection.alignment import sample_alignments


def each_gradient(student, examples):
    return [
        (loss, {name: rows[index] for name, rows in gradients.items()})
        for losses, gradients in per_sample_gradients(student, examples)
        for index, loss in enumerate(losses)
    ]


def cosine(gradient, vectors):
    along = sum(flat(gradient[name]) @ flat(vectors[name]) for name in gradient)
    return float(along / (len(gradient) ** 0.5 * flat(gradient).norm()))


@pytest.mark.parametrize("examples", [short_examples(), group_examples()], ids=["short", "shared_prompt"])
@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_one_pass_matches_separate_backward_passes(tiny_model, architecture, adapter, examples):
    student = moved(tiny_student(tiny_model(architecture), adapter))
    reference = Reference(student)
    for example, (loss, gradient) in zip(examples, each_gradient(student, examples), strict=True):
        expected = -reference.logprobs(example).mean()
        assert_close(loss, expected, 1e-4)
        assert_close(gradient, reference.gradient(expected))
    assert all(parameter.grad is None for parameter in student.adapter.parameters())


@pytest.mark.parametrize("changes", [{}, {"micro_batch_tokens": 40}, {"activation_checkpointing": True}], ids=str)
@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ["qwen3", "mistral"])
def test_longer_neighbours_change_nothing(tiny_model, architecture, adapter, changes):
    student, examples = moved(tiny_student(tiny_model(architecture), adapter, **changes)), short_examples()
    for example, (_, gradient) in zip(examples, each_gradient(student, examples), strict=True):
        assert_close(gradient, each_gradient(student, [example])[0][1], 1e-4)


@pytest.mark.parametrize("changes", [{"micro_batch_tokens": 1}, {"activation_checkpointing": True}], ids=str)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_long_prompt_runs_forward_once_and_changes_nothing(tiny_model, adapter, changes, monkeypatch):
    student, examples = moved(tiny_student(tiny_model("qwen3"), adapter, **changes)), group_examples()
    sizes = []
    student.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    shared = each_gradient(student, examples)
    assert sum(sizes) == len(examples[0].prompt) - 1 + sum(len(example.completion) for example in examples)
    monkeypatch.setattr(per_sample, "LONG_PROMPT", 10**6)
    for (_, gradient), (_, expected) in zip(shared, each_gradient(student, examples), strict=True):
        assert_close(gradient, expected, 1e-4)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_alignments_follow_their_formulas(tiny_model, adapter):
    student, examples = moved(tiny_student(tiny_model(), adapter, micro_batch_tokens=40)), short_examples()
    reference, direction = Reference(student), random_direction(student, k=2)
    for example, fields in zip(examples, sample_alignments(student, examples, direction), strict=True):
        gradient = reference.nll_gradient(example)
        assert fields["cos_S_contrib"] == pytest.approx(cosine(gradient, direction.first), abs=1e-4)
        assert_close(fields["grad_norm_contrib"], flat(gradient).norm())
        assert_close(fields["per_sample_loss"], -reference.logprobs(example).mean())
        by_module = [cosine({name: own}, direction.first) for name, own in gradient.items()]
        assert fields["cos_by_module"] == pytest.approx(by_module, abs=1e-3)


def test_the_random_null_is_the_same_cosine_along_fixed_unit_directions(tiny_model, monkeypatch):
    student, examples = moved(tiny_student(tiny_model())), short_examples()
    direction, sizes = random_direction(student), {name: len(w) for name, w in student.adapter.start.items()}
    monkeypatch.setattr(alignment, "SKETCH_WIDTH", 100)  # narrower than the adapter, as on a real model
    monkeypatch.setattr(alignment, "_signs", alignment._signs.__wrapped__)
    reported = sample_alignments(student, examples, direction)

    # One-hot gradients read the directions out, entry by entry.
    basis = torch.eye(sum(sizes.values()), device=student.model.device)
    one_hot = dict(zip(sizes, basis.split(list(sizes.values()), 1), strict=True))
    monkeypatch.setattr(alignment, "per_sample_gradients", lambda *_: [(basis[0], one_hot)])
    entries = torch.tensor([fields["cos_random"] for fields in sample_alignments(student, [], direction)])
    nulls = entries.T * len(sizes) ** 0.5
    assert len(nulls) >= 200
    for module in nulls.split(list(sizes.values()), 1):
        assert module.norm(dim=1).tolist() == pytest.approx([1] * len(nulls), abs=1e-4)
    assert (nulls @ nulls.T / len(sizes)).fill_diagonal_(0).abs().max() < 0.6

    reference = Reference(student)
    for example, fields in zip(examples, reported, strict=True):
        gradient = torch.cat(list(reference.nll_gradient(example).values()))
        assert_close(torch.tensor(fields["cos_random"]), nulls @ gradient / (len(sizes) ** 0.5 * gradient.norm()))
