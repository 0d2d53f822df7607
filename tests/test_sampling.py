import pytest
import torch
from references import (
    ADAPTERS,
    ARCHITECTURES,
    Checksums,
    Reference,
    assert_close,
    flat,
    ids,
    moved,
    short_examples,
    tiny_student,
)

from projected_grpo.errors import RunError
from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.model.sampling import decoding
from projected_grpo.model.sampling.cache import Cache
from projected_grpo.model.sampling.decoding import BURST, DecoderSampler
from projected_grpo.model.sampling.generate import GenerateSampler
from projected_grpo.model.sampling.sampler import Sampling
from projected_grpo.train.rollouts.rollout import Origin, labelled_rows
from projected_grpo.train.rollouts.sources import Sampled, sampler_for

PROMPTS = [ids(20), ids(1), ids(150), ids(20), ids(20)[:7], ids(33)]


def sample(student, prompts, seeds, sampling, in_bursts=None, **options):
    sampler = sampler_for(student, sampling)
    if in_bursts is not None:
        sampler.in_bursts, sampler.graphs = in_bursts, getattr(sampler, "graphs", None) if in_bursts else None
    return sampler.sample(prompts, seeds, **options)


@pytest.fixture
def shapes(monkeypatch):
    """The computed rows and the slots of each decoding step."""
    seen, step = [], Cache.step
    monkeypatch.setattr(
        Cache, "step", lambda self, *given: seen.append((len(given[0]), self.slots)) or step(self, *given)
    )
    return seen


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
@pytest.mark.parametrize("burst", [1, BURST])
def test_logprobs_hold_while_rows_finish_and_the_cache_regrows(
    tiny_model, burst, architecture, adapter, dtype, tolerance
):
    student = moved(tiny_student(tiny_model(architecture), adapter, dtype=dtype))
    student.chat.stop_ids |= set(range(3, 15))
    reference, prompts, finished = Reference(student), PROMPTS * 2, []
    rows = sample(
        student, prompts, seeds(12), Sampling(80, 0.7), burst > 1, on_finish=lambda row, _: finished.append(row)
    )
    lengths = [len(row.ids) for row in rows]
    assert len(set(lengths)) > 3 and max(lengths) > 48
    bursts = [(lengths[row] - 1) // (burst if student.fast else 1) for row in finished]
    assert sorted(finished) == list(range(12)) and bursts == sorted(bursts)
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
    student, prompts = moved(tiny_student(tiny_model())), sorted(PROMPTS[:2] * 6)
    student.model.generation_config.repetition_penalty = 5.0
    drawn = []
    for kind in (DecoderSampler, GenerateSampler):
        sampler = kind(student, Sampling(12, 0.1))
        sampler.sync(student.adapter.start)
        drawn.append([tuple(row.ids) for row in sampler.sample(prompts, seeds(12))])
    assert drawn[0] == drawn[1] != [tuple(row.ids) for row in sample(student, prompts, seeds(12), Sampling(12, 0.1))]
    assert len({ids[:2] for ids in drawn[0]}) < len(set(drawn[0]))


@pytest.mark.parametrize("rows_at_once", [1, 7, 100])
@pytest.mark.parametrize(("in_bursts", "top_p"), [(False, 1.0), (True, 1.0), (True, 0.9)])
def test_refilled_rows_get_the_tokens_of_generate(tiny_model, in_bursts, top_p, rows_at_once):
    """Groups of unequal size, so that some blocks are short, and one prompt comes back later."""
    student, sampling = moved(tiny_student(tiny_model("qwen3"))), Sampling(21, 0.3, top_p)
    student.chat.stop_ids |= set(range(3, 40))
    prompts = [prompt for prompt, size in zip(PROMPTS, [7, 3, 4, 3], strict=False) for _ in range(size)]
    expected = GenerateSampler(student, sampling).sample(prompts, seeds(17), rows_at_once=10)
    actual = sample(student, prompts, seeds(17), sampling, in_bursts, rows_at_once=rows_at_once)
    assert [row.ids for row in actual] == [row.ids for row in expected]
    assert len({len(row.ids) for row in actual}) > 3 and max(len(row.ids) for row in actual) == 21
    assert_close([row.logprobs for row in actual], [row.logprobs for row in expected])


def test_rows_with_the_same_text_are_computed_once(tiny_model, shapes):
    student = tiny_student(tiny_model(), device="cpu")
    rows = sample(student, [ids(9)] * 12, seeds(12), Sampling(6, 0.1))
    texts = {tuple(row.ids[:length]) for row in rows for length in range(len(row.ids))}
    assert sum(count for count, _ in shapes) == len(texts) < 12 * 5


@pytest.mark.parametrize(("at_start", "now", "rows"), [(40, 40, 32), (10.1, 40, 8), (40, 5, 4), (0, 0, 1)])
def test_bursts_take_the_rows_that_fit_in_few_shapes(tiny_model, monkeypatch, shapes, at_start, now, rows):
    """Free memory is given in rows of the cache."""
    student = tiny_student(tiny_model(), device="cpu")
    student.chat.stop_ids |= set(range(3, 60))
    config = student.model.config
    row_bytes = decoding.BURST_SLOTS * 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * 4
    readings = iter([at_start, now])
    monkeypatch.setattr(decoding, "free_memory", lambda _: next(readings) * row_bytes)
    sample(student, [ids(9)] * 32, seeds(32), Sampling(40, 1.0), in_bursts=True)
    assert shapes[0] == (rows, decoding.BURST_SLOTS) and shapes == sorted(shapes, reverse=True)
    assert {count for count, _ in shapes} <= {rows, rows // 2, rows // 4, rows // 8}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_merging_products_copies_no_weight_and_changes_no_gradient(tiny_model, adapter):
    student = moved(tiny_student(tiny_model("qwen2"), adapter))

    def held():
        storages = [each.untyped_storage() for each in [*student.model.parameters(), *student.model.buffers()]]
        return {storage.data_ptr(): storage.nbytes() for storage in storages}

    def gradient():
        loss = torch.cat(token_logprobs(student, short_examples())).sum()
        return torch.autograd.grad(loss, student.adapter.parameters())

    before, expected = held(), gradient()
    sample(student, PROMPTS[:1], seeds(1), Sampling(2, 1.0))
    assert len(held()) < len(before) and sum(held().values()) == sum(before.values())
    assert_close(gradient(), expected, 1e-6)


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
