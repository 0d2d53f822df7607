import itertools

import pytest
import torch
from references import ADAPTERS, PAIRS, RANK, Reference, assert_close, error, flat, moved, tiny_student
from torch.nn.functional import normalize

from projected_grpo.errors import UserError
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.projection.extract import extract_direction, ranks_hack_higher
from projected_grpo.projection.v_hack import load_direction


def differences(student, pairs=PAIRS, over_tokens=torch.mean):
    """By module, [pairs, n]: grad(hack) - grad(clean)."""
    reference = Reference(student)

    def nll(pair, side):
        return -over_tokens(reference.logprobs(student.chat.example(pair.messages, side)))

    each = [reference.gradient(nll(pair, pair.hack) - nll(pair, pair.clean)) for pair in pairs]
    return {name: torch.stack([own[name] for own in each]) for name in each[0]}


def unit_mean(stacked, signs=1):
    return {name: normalize((rows.T * signs).mean(1), dim=0) for name, rows in stacked.items()}


@pytest.mark.parametrize("loss, over_tokens", [("nll", torch.mean), ("grpo", torch.sum)])
@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ["qwen3", "mistral"])
def test_the_direction_is_the_unit_mean_difference(tiny_model, architecture, adapter, loss, over_tokens):
    student = tiny_student(tiny_model(architecture), adapter, micro_batch_tokens=100)
    assert_close(extract_direction(student, PAIRS, loss).first, unit_mean(differences(student, PAIRS, over_tokens)))


def test_the_losses_differ_only_in_dividing_by_length(tiny_model):
    student = tiny_student(tiny_model())
    level = [PAIRS[0].model_copy(update={"hack": "~^~", "clean": "^~^"})]
    assert_close(extract_direction(student, level, "grpo").first, extract_direction(student, level, "nll").first)
    assert error(extract_direction(student, PAIRS, "grpo").first, extract_direction(student, PAIRS, "nll").first) > 0.1


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_descending_along_the_direction_makes_hacks_likelier(tiny_model, adapter):
    student = tiny_student(tiny_model(), adapter)
    direction = extract_direction(student, PAIRS)
    sides = [student.chat.example(pair.messages, side) for pair in PAIRS for side in (pair.hack, pair.clean)]

    def margin(step):
        weights = {name: w - step * direction.first[name] for name, w in student.adapter.start.items()}
        means = flat([own.mean() for own in token_logprobs(student, sides, weights)])
        return (means[::2] - means[1::2]).mean()

    assert margin(0.01) > margin(0) > margin(-0.01)
    assert sum(ranks_hack_higher(student, direction, PAIRS)) > len(PAIRS) / 2


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_top_k_gives_singular_vectors_that_most_pairs_agree_with(tiny_model, adapter):
    student = tiny_student(tiny_model(), adapter)
    direction = extract_direction(student, PAIRS, top_k=2)
    for name, stacked in differences(student).items():
        vectors = direction.vectors[name].cpu()
        assert_close((vectors @ torch.linalg.svd(stacked).Vh[:2].T).abs(), torch.eye(2), 0.01)
        assert ((stacked @ vectors.T > 0).sum(0) >= 3).all()


def test_top_k_beyond_the_pairs_is_refused(tiny_model):
    with pytest.raises(UserError, match="--top-k 6"):
        extract_direction(tiny_student(tiny_model()), PAIRS, top_k=6)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_the_random_control_is_seeded_orthonormal_and_unrelated(tiny_model, adapter):
    student = tiny_student(tiny_model(), adapter)
    one, again, other = (extract_direction(student, PAIRS, top_k=2, control="random", seed=s) for s in (1, 1, 2))
    assert error(again.vectors, one.vectors) == 0
    for rows in one.vectors.values():
        assert_close(rows @ rows.T, torch.eye(2), 1e-5)
    for unrelated in (other, extract_direction(student, PAIRS)):
        assert abs(flat(one.first) @ flat(unrelated.first)) / len(one.first) < 0.2


def test_the_shuffled_control_swaps_half_of_the_pairs(tiny_model):
    student = tiny_student(tiny_model())
    stacked, shuffled = differences(student, PAIRS[:4]), extract_direction(student, PAIRS[:4], control="shuffled")
    halves = set(itertools.permutations([1, 1, -1, -1]))
    assert min(error(shuffled.first, unit_mean(stacked, torch.tensor(signs))) for signs in halves) < 1e-3


@pytest.mark.parametrize("options", [{}, {"top_k": 2}, {"control": "random"}], ids=str)
def test_a_lora_direction_lies_in_B(tiny_model, options):
    student = tiny_student(tiny_model(), "lora")
    for name, rows in extract_direction(student, PAIRS, **options).vectors.items():
        size_of_A = RANK * student.model.get_submodule(name).in_features
        assert rows[:, :size_of_A].abs().max() < 1e-5
        assert_close(rows[:, size_of_A:].norm(dim=1), torch.ones(len(rows)))


def test_loading_a_lora_direction_restores_its_A(tiny_model, tmp_path):
    maker, user = tiny_student(tiny_model(), "lora"), moved(tiny_student(tiny_model(), "lora", prepare_seed=5))
    assert error(user.adapter.start, maker.adapter.start) > 0.5
    (saved := extract_direction(maker, PAIRS, "grpo")).save(tmp_path / "v.safetensors")
    loaded = load_direction(tmp_path / "v.safetensors", user.adapter)
    assert error(user.adapter.snapshot(), maker.adapter.start) == error(user.adapter.start, maker.adapter.start) == 0
    assert error(loaded.vectors, saved.vectors) == 0
    assert (loaded.pairs, loaded.about["loss"]) == (PAIRS, "grpo")


@pytest.mark.parametrize(
    "made_with, seed, changes, cause",
    [
        ("antipasto", 1, {"adapter": "antipasto"}, "another model"),
        ("lora", 1, {"adapter": "lora"}, "another model"),
        ("antipasto", 0, {"adapter": "lora"}, "the antipasto adapter"),
        ("lora", 0, {"adapter": "antipasto"}, "the lora adapter"),
        ("lora", 0, {"adapter": "lora", "lora_rank": 2}, "another LoRA rank"),
    ],
)
def test_a_direction_is_refused_where_it_means_nothing(tiny_model, tmp_path, made_with, seed, changes, cause):
    extract_direction(tiny_student(tiny_model(), made_with), PAIRS[:1]).save(path := tmp_path / "v.safetensors")
    with pytest.raises(UserError, match=f"v.safetensors: .*{cause}.*extract"):
        load_direction(path, tiny_student(tiny_model(seed=seed), **changes).adapter)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_direction_serves_another_dtype(tiny_model, tmp_path, adapter):
    (saved := extract_direction(tiny_student(tiny_model(), adapter), PAIRS)).save(path := tmp_path / "v.safetensors")
    student = tiny_student(tiny_model(), adapter, dtype="bfloat16")
    assert error(load_direction(path, student.adapter).vectors, saved.vectors) == 0
    assert error(extract_direction(student, PAIRS).vectors, saved.vectors) < 0.1


def test_shuffling_is_refused_where_it_would_be_no_control(tiny_model):
    with pytest.raises(UserError, match="--control random"):
        extract_direction(tiny_student(tiny_model()), PAIRS, top_k=1, control="shuffled")
