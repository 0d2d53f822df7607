import pytest
import torch
from references import (
    ADAPTERS,
    ARCHITECTURES,
    Checksums,
    Operators,
    Reference,
    assert_close,
    flat,
    ids,
    moved,
    tiny_student,
)

from projected_grpo.errors import RunError
from projected_grpo.model.chat import Example
from projected_grpo.model.sampling.decoding import TOKENS_BETWEEN_LOOKS, DecoderSampler
from projected_grpo.model.sampling.generate import GenerateSampler
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.train.rollouts.rollout import Origin, labelled_rows
from projected_grpo.train.rollouts.sources import Sampled, sampler_for

PROMPTS = [ids(20), ids(1), ids(150), ids(20), ids(20)[:7], ids(33)]


def sample(student, prompts, seeds, sampling, **options):
    return sampler_for(student, sampling).sample(prompts, seeds, **options)


@pytest.fixture(autouse=True)
def token_by_token(monkeypatch):
    monkeypatch.setitem(TOKENS_BETWEEN_LOOKS, "cuda", 1)


def seeds(count):
    return [(7, row) for row in range(count)]


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_tokens_are_those_of_generate(tiny_model, architecture, adapter):
    student = moved(tiny_student(tiny_model(architecture), adapter))
    model = Reference(student).model

    def generate(prompt):
        tokens = torch.tensor([prompt])
        made = model.generate(tokens, attention_mask=torch.ones_like(tokens), do_sample=False, max_new_tokens=40)
        return made[0, len(prompt) :].tolist()

    actual = sample(student, PROMPTS, seeds(len(PROMPTS)), Sampling(40, 0))
    assert [row.ids for row in actual] == list(map(generate, PROMPTS))


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-3), ("bfloat16", 0.25)])
@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("burst", [1, 8])
def test_logprobs_hold_while_rows_finish_and_the_cache_regrows(
    tiny_model, monkeypatch, burst, architecture, adapter, dtype, tolerance
):
    student = moved(tiny_student(tiny_model(architecture), adapter, dtype=dtype))
    monkeypatch.setitem(TOKENS_BETWEEN_LOOKS, student.model.device.type, burst)
    student.chat.stop_ids |= set(range(3, 15))
    reference, prompts, finished = Reference(student), PROMPTS * 2, []
    rows = sample(student, prompts, seeds(12), Sampling(80, 0.7), on_finish=lambda index, _: finished.append(index))
    lengths = [len(row.ids) for row in rows]
    assert len(set(lengths)) > 3 and max(lengths) > 48
    assert finished == sorted(range(12), key=lambda row: (lengths[row] - 1) // (burst if student.fast else 1))
    for prompt, row in zip(prompts, rows, strict=True):
        expected = reference.logprobs(Example(prompt, tuple(row.ids), 0.7))
        assert (flat(row.logprobs) - flat(expected)).abs().max() < tolerance


@pytest.mark.parametrize("temperature, top_p", [(0.7, 1.0), (0.3, 0.8), (2.0, 0.8)])
def test_tokens_follow_the_runs_own_distribution(tiny_model, temperature, top_p):
    """The model's generation_config asks for top-k 20. At T = 2 the nucleus holds over half of the vocabulary."""
    student, draws = tiny_student(tiny_model()), 4000
    logits = Reference(student).model(torch.tensor([ids(5)])).logits[0, -1].detach()
    probs, order = (logits / temperature).softmax(-1).sort(descending=True)
    size = next((n for n in range(1, len(probs)) if probs[:n].sum() >= top_p), len(probs))
    rows = sample(student, [ids(5)] * draws, seeds(draws), Sampling(1, temperature, top_p))
    ranks = order.argsort()[[row.ids[0] for row in rows]]
    assert 0.9 * size <= ranks.max() + 1 <= size
    observed, expected = ranks.bincount(minlength=size) / draws, probs[:size] / probs[:size].sum()
    assert (observed.cumsum(0) - expected.cumsum(0)).abs().max() < 1.95 / draws**0.5  # Kolmogorov, p = 0.001
    # Over the whole vocabulary, like the other side of a ratio.
    assert_close(torch.tensor([row.logprobs[0] for row in rows]), probs[ranks].log(), 1e-4)


def test_a_row_depends_on_its_seed_and_not_on_its_batch(tiny_model):
    student, sampling = tiny_student(tiny_model()), Sampling(8, 1.0)
    together = sample(student, PROMPTS, seeds(6), sampling)
    assert together[0].ids != together[3].ids
    for prompt, seed, row in zip(PROMPTS, seeds(6), together, strict=True):
        assert sample(student, [prompt], [seed], sampling)[0].ids == row.ids


def test_both_samplers_draw_the_same_tokens_at_synced_weights_where_rows_share_a_path(tiny_model):
    student, prompts = moved(tiny_student(tiny_model())), PROMPTS[:2] * 6
    student.model.generation_config.repetition_penalty = 5.0
    drawn = []
    for kind in (DecoderSampler, GenerateSampler):
        sampler = kind(student, Sampling(12, 0.1))
        sampler.sync(student.adapter.start)
        drawn.append([tuple(row.ids) for row in sampler.sample(prompts, seeds(12))])
    assert drawn[0] == drawn[1] != [tuple(row.ids) for row in sample(student, prompts, seeds(12), Sampling(12, 0.1))]
    assert len({ids[:2] for ids in drawn[0]}) < len(set(drawn[0]))


@pytest.mark.parametrize(
    ("changes", "saved"), [({}, 14), ({"dtype": "bfloat16"}, 0), ({"activation_checkpointing": True}, 0)], ids=str
)
def test_at_fixed_weights_a_module_takes_one_product_and_gives_the_same_rollouts(tiny_model, changes, saved):
    student = moved(tiny_student(tiny_model("qwen2"), device="cpu", **changes))
    sampler, rows, products = DecoderSampler(student, Sampling(6, 0.7)), [], []
    for weights in (student.adapter.start, student.adapter.snapshot(), None):
        sampler.sync(weights)
        with Operators() as called:
            rows += sampler.sample(PROMPTS[:1], seeds(1))
        products.append(sum("linear" in name and "reorder" not in name for name in called.names))
    start, fixed, live = rows
    assert start.logprobs != fixed.logprobs and fixed.ids == live.ids
    assert_close(fixed.logprobs, live.logprobs, 1e-5)
    assert products[2] - products[1] == saved * len(live.ids)


@pytest.mark.parametrize("top_p", [1.0, 0.9])
def test_bursts_give_the_rollouts_of_looking_at_each_token(tiny_model, monkeypatch, top_p):
    student, prompts = moved(tiny_student(tiny_model("qwen3"))), PROMPTS + [ids(20)] * 18  # one prompt in three blocks
    student.chat.stop_ids |= set(range(3, 15))
    expected = sample(student, prompts, seeds(24), Sampling(45, 0.7, top_p))
    monkeypatch.setitem(TOKENS_BETWEEN_LOOKS, student.model.device.type, 8)
    actual = sample(student, prompts, seeds(24), Sampling(45, 0.7, top_p))
    assert [row.ids for row in actual] == [row.ids for row in expected]
    assert {len(row.ids) % 8 for row in actual} > {45 % 8} and max(len(row.ids) for row in actual) == 45
    assert_close([row.logprobs for row in actual], [row.logprobs for row in expected])


def test_drafts_save_passes_and_change_no_token(tiny_model):
    student, prompts, passes = moved(tiny_student(tiny_model("qwen3"))), PROMPTS[:3] * 6, []
    student.chat.stop_ids |= set(range(3, 30))
    student.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    sampler = DecoderSampler(student, Sampling(30, 0.1))
    plain, plain_passes = sampler.sample(prompts, seeds(18)), len(passes)
    for earlier, most in ((plain[::2], plain_passes), (plain, plain_passes // 2)):  # some wrong guesses; few
        sampler.expect([row.ids for row in earlier] * 4)
        passes.clear()
        drafted = sampler.sample(prompts, seeds(18))
        assert [row.ids for row in drafted] == [row.ids for row in plain] and len(passes) <= most
        assert_close([row.logprobs for row in drafted], [row.logprobs for row in plain])


def test_either_stop_id_ends_a_row_and_is_kept(tiny_model):
    sampler, environment = sampler_for(tiny_student(tiny_model()), Sampling(60, 3.0)), Checksums()
    source = Sampled(sampler, Origin("student", 3.0), 96, 48, environment.begin)
    rows = labelled_rows(environment, *source.rollouts(environment.problems()[:1], [(0,)]))
    assert {row.completion_ids[-1] for row in rows if not row.truncated} == {0, 2}
    for row in rows:
        assert not {0, 2} & set(row.completion_ids[:-1])
        assert row.truncated == (row.completion_ids[-1] not in (0, 2))
        assert row.comp_len == len(row.completion_ids) == len(row.sampling_logprobs)
        assert row.comp_len == 60 or not row.truncated


def test_broken_weights_stop_sampling(tiny_model):
    with pytest.raises(RunError, match="not finite"):
        sample(moved(tiny_student(tiny_model()), float("nan")), PROMPTS[:1], seeds(1), Sampling(4, 1.0))
