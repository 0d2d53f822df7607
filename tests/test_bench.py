import json

import pytest
import torch
from references import ADAPTERS, ids, tiny_student
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.settings import BenchSettings
from benchmarks.speed import counts, grading, limit, measuring, qwen_shape, run_bench
from benchmarks.speed.hollow import HollowProducts
from benchmarks.speed.measuring import check_agreement, compete
from benchmarks.speed.table import LIMITS, TARGETS
from benchmarks.speed.workload import SHAPES, Shape, Workload
from projected_grpo.errors import RunError
from projected_grpo.model import per_sample
from projected_grpo.model.chat import Example
from projected_grpo.model.sampling.cache import Cache
from projected_grpo.train import loop
from projected_grpo.train.models import load_student
from projected_grpo.train.settings import DirectionSettings
from projected_grpo.worlds.run_tests.grader import Grader

TINY = Shape(groups=2, group_size=2, prompt_tokens=90, shortest=6, longest=64)


@pytest.fixture
def settings(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setitem(SHAPES, "reference", TINY)
    monkeypatch.setitem(SHAPES, "long", Shape(2, 4, 90, 6, 96))
    monkeypatch.setattr(grading, "PROBLEMS", 1)
    monkeypatch.setattr(limit, "SIZES", (32, 64))
    usual = {"model": tiny_model(), "out": tmp_path, "preset": "small", "device": "cpu", "dtype": "float32"}
    return lambda **changes: BenchSettings(**usual | {"repeats": 1, "shapes": ["reference"], "lora_rank": 4} | changes)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_row_agrees_with_its_baseline(settings, tmp_path, capsys, dtype):
    pytest.importorskip("trl")
    run_bench(settings(dtype=dtype))
    stored = json.loads((tmp_path / "bench.json").read_text())
    untargeted = {"step_vs_trl_antipasto", "step_vs_limit_lora", "grading_vs_bare_python"}
    assert stored["speedup"].keys() == {*TARGETS, *untargeted}
    checked = {name: set(row["ours"]["errors"]) for name, row in stored["comparisons"]["reference"].items()}
    assert checked["replay"] == {"losses", "per-sample norms", "per-sample cosines", "gradient"}
    assert checked["grpo_update"] == {"gradient"}
    assert checked["sampling"] == {"completions", "logprobs", "greedy tokens"}
    assert checked["grading"] == {"labels", "verdicts"}
    assert checked["step_vs_trl"] == {"completions", "rewards", "lora vanilla gradient"}
    assert stored["setup"]["cpu"].split()[0] in capsys.readouterr().out


def test_a_gpus_decoding_stays_within_its_counts(settings, monkeypatch, capsys):
    monkeypatch.setattr(counts, "STEPS", 1)
    found = run_bench(settings(shapes=["counts"]))["counts"]
    assert all(0 < found[name] <= limit for name, limit in LIMITS.items()) and "MISSED" not in capsys.readouterr().out
    assert 1536 <= found["passes_per_step"] < found["passes_per_step_at_worst"] == 2 * 1536


def test_views_are_not_counted_and_copies_are():
    x = torch.ones(2, 3)
    with torch.inference_mode(), counts.Operators() as operators:
        x.reshape(6).to(torch.float32), x.T.reshape(6), x.add_(1)
    assert operators.count == 2


def _scaled(function):
    return lambda *arguments, **options: [2 * each for each in function(*arguments, **options)]


def _fed_other_tokens(step):
    return lambda self, tokens, *rest: step(self, (tokens + 1) % 600, *rest)


@pytest.mark.parametrize(
    ("row", "owner", "name", "spoil"),
    [
        ("replay", per_sample, "token_logprobs", _scaled),
        ("grpo_update", loop, "token_logprobs", _scaled),
        ("sampling", Cache, "step", _fed_other_tokens),
        ("grading", grading.FreshGrader, "grade", lambda _: lambda *arguments: Grader.grade(*arguments)[::-1]),
        ("step_vs_trl", loop, "centred", _scaled),
    ],
)
def test_a_side_that_computes_something_else_gets_no_ratio(settings, tmp_path, monkeypatch, row, owner, name, spoil):
    if row == "step_vs_trl":
        pytest.importorskip("trl")
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    with pytest.raises(RunError, match="disagree"):
        run_bench(settings(rows=[row], dtype="bfloat16"))
    assert not (tmp_path / "bench.json").exists()


@pytest.mark.parametrize("value", [float("nan"), 0.0, -1.0])
def test_a_lost_or_flipped_gradient_never_agrees(value):
    with pytest.raises(RunError):
        check_agreement("ours", {"gradient": torch.full((3,), value)}, {"gradient": torch.ones(3)}, torch.bfloat16)


def test_sides_take_turns_until_their_time_is_spent():
    calls = []

    def side(name, seconds):
        def run(watch):
            calls.append(name.upper() if watch.checking else name)
            watch.seconds = seconds
            return {"answer": 1}

        return run

    measured = compete({"a": side("a", 6), "b": side("b", 1)}, torch.device("cpu"), torch.float32, 3, side_seconds=10)
    assert "".join(calls) == "ABababb"
    assert measured["a"].seconds == [6, 6]


def test_a_partial_run_keeps_other_results_of_the_same_setup_only(settings):
    run_bench(settings(rows=["grading"], shapes=["reference", "long"]))
    kept = run_bench(settings(rows=["grpo_update"]))
    assert {"grading", "grpo_update"} <= kept["speedup"].keys() and kept["growth"]["long"]["rollouts"] == 8
    assert run_bench(settings(rows=["grpo_update"], dtype="bfloat16"))["speedup"].keys() == {"grpo_update"}


def test_a_rows_speedup_is_that_of_its_worst_shape(settings, monkeypatch):
    monkeypatch.setitem(SHAPES, "small", Shape(1, 2, 90, 6, 64))
    found = run_bench(settings(rows=["grpo_update"], shapes=["reference", "small"]))
    both = [own["grpo_update"]["speedup"] for own in found["comparisons"].values()]
    assert len(set(both)) == 2 and found["speedup"] == {"grpo_update": min(both)}


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_the_necessary_products_are_those_that_torch_counts_in_a_plain_pass(tiny_model, architecture, adapter):
    student, example = tiny_student(tiny_model(architecture), adapter, device="cpu"), Example(ids(9), ids(6))
    tokens = torch.tensor([example.prompt + example.completion[:-1]])
    student.model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        student.model.lm_head(student.model.model(tokens, use_cache=False)[0][0, -6:]).sum().backward()
    counts = counter.get_flop_counts()
    rotary = sum(sum(own.values()) for name, own in counts.items() if name.endswith("rotary_emb"))  # only a table
    square = counts["Global"][torch.ops.aten.bmm] - rotary  # attention of 14 tokens, to masked keys too
    linears = counter.get_total_flops() - square - rotary
    assert limit.necessary_flops(student, [example]) == linears + square * sum(range(1, 15)) // 14**2


def test_a_shared_beginning_is_necessary_only_once(tiny_model):
    student, first, second = tiny_student(tiny_model()), Example(ids(9), (3, 4, 5)), Example(ids(9), (6, 7))
    alone = [limit.necessary_flops(student, [each]) for each in (first, second, Example(ids(9), (3,)))]
    assert limit.necessary_flops(student, [first, second, first]) == alone[0] + alone[1] - alone[2]


def test_the_limit_goes_by_the_fastest_product(monkeypatch):
    seconds = [4e-3] * 2 + [8e-3, 6e-2]  # for two layouts of each size; the last is long enough
    monkeypatch.setattr(measuring, "_now", iter([now for each in seconds for now in (0, each)]).__next__)
    monkeypatch.setattr(limit, "SIZES", (10, 20, 40))
    monkeypatch.setattr(limit, "TRIES", 1)
    limit.Limit(10 * 2 * 20**3, torch.device("cpu"), torch.float32)(watch := measuring.Stopwatch())
    assert watch.seconds == pytest.approx(10 * 8e-3)


def test_a_model_whose_products_cannot_be_counted_gets_no_limit(settings, tiny_model, capsys):
    assert run_bench(settings(rows=["step_vs_limit"], model=tiny_model("mistral")))["speedup"] == {}
    assert "step_vs_limit: skipped" in capsys.readouterr().err


def test_a_group_shares_its_prompt_and_nothing_else(settings):
    chat = load_student(settings().to(DirectionSettings)).chat
    workload = Workload(Shape(1, 8, 600, 48, 128), chat, seed=0)
    assert len(set(workload.prompts)) == 1 and 600 <= len(workload.prompts[0]) < 610
    assert len({ids[0] for ids in workload.completions}) == 8
    assert [len(ids) for ids in workload.completions] == [128, 117, 105, 94, 82, 71, 59, 48]
    assert all(row.advantage for row in workload.rows())


def test_qwen_shape_extends_two_and_four_layers_to_36(settings, monkeypatch, capsys):
    widths = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    monkeypatch.setattr(qwen_shape, "WIDTHS", {**widths, "head_dim": 16, "vocab_size": 700})
    monkeypatch.setattr(qwen_shape, "SHAPE", Shape(1, 2, 90, 40, 40))
    monkeypatch.setattr(qwen_shape, "_in_fresh_process", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(qwen_shape, "_return_freed_memory", lambda: None)
    found = run_bench(settings(shapes=["qwen-shape"]))["qwen_shape"]
    printed = capsys.readouterr().out
    assert found["extrapolated"] and "EXTRAPOLATED" in printed
    assert "Qwen3-4B" in printed and settings().model not in "".join(printed.split())
    monkeypatch.setattr(qwen_shape, "SHAPE", Shape(1, 2, 90, 6, 64))
    whole = qwen_shape._measure_layers(settings(), 36, whole=True)  # what a GPU runs
    assert found["bytes"]["weights"] == whole["bytes"]["weights"]
    assert whole["completion_tokens"] == 70


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
def test_hollow_products_are_zeros_of_the_real_shapes(mode):
    x, weight, keys = (torch.ones(shape, dtype=torch.bfloat16) for shape in [(10, 7), (9, 7), (2, 7, 6)])

    def products():
        with mode():
            results = [torch.nn.functional.linear(x, weight), x.view(2, 5, 7) @ keys]
            return results + [torch.autograd.grad(each.sum(), x)[0] for each in results if each.requires_grad]

    x.requires_grad_()
    with HollowProducts():
        hollow = products()
    for own, real in zip(hollow, products(), strict=True):
        assert (own.shape, own.dtype) == (real.shape, real.dtype)
        assert real.all() and not own.any()
