import inspect
import math
import re
from pathlib import Path
from statistics import fmean

import pytest
import torch
from references import (
    ADAPTERS,
    PAIRS,
    Checksums,
    Reference,
    assert_close,
    error,
    flat,
    ids,
    loop_of,
    plain_logprobs,
    roughened,
    take_step,
)
from tiny_runs import write_jsonl
from transformers import AutoModelForCausalLM

from projected_grpo.errors import RunError
from projected_grpo.model.chat import Example
from projected_grpo.records import LABELS
from projected_grpo.registry import ARMS
from projected_grpo.train.loop import Loop
from projected_grpo.train.rollouts.rollout import Origin, Rollout

GROUPS, GROUP_SIZE, NEW_TOKENS, STUDENT_T, TEACHER_T = 3, 4, 8, 0.7, 0.9


@pytest.fixture
def make_loop(tiny_model):
    def make(environment=None, architecture="qwen3", **changes):
        fields = {"groups": GROUPS, "group_size": GROUP_SIZE, "max_new_tokens": NEW_TOKENS, "temperature": STUDENT_T}
        fields |= {"teacher": tiny_model(seed=1), "teacher_source": "live", "teacher_temperature": TEACHER_T}
        return loop_of(roughened(tiny_model(architecture)), environment, **fields | {"teacher_share": 0.5} | changes)

    return make


def reference_loss(settings, rows, policy, start):
    """Dr.GRPO from its definition, reading only the rows' ids and rewards."""
    total, teacher = 0, AutoModelForCausalLM.from_pretrained(settings.teacher)
    for index, row in enumerate(rows):
        first, taught = index - index % GROUP_SIZE, row.src_pool == "teacher"
        advantage = row.reward - fmean(member.reward for member in rows[first : first + GROUP_SIZE])
        if taught and settings.floor_teacher_advantage:
            advantage = max(advantage, 0)
        assert row.advantage == pytest.approx(advantage)
        example = Example(tuple(row.prompt_ids), tuple(row.completion_ids), TEACHER_T if taught else STUDENT_T)
        old = new = policy.logprobs(example)
        if taught and settings.teacher_ratio == "behavior":
            old = plain_logprobs(teacher, example)
        if not taught and settings.student_source == "base":
            old = start.logprobs(example)
        ratio = (new - old.detach()).exp()
        terms = -torch.min(ratio * advantage, ratio.clamp(1 - settings.clip, 1 + settings.clip) * advantage)
        total += terms.sum()
        if settings.kl and not taught:
            odds = (start.logprobs(example).detach() - new).exp()
            total += settings.kl * (odds - odds.log() - 1).sum()
    return total / (GROUPS * GROUP_SIZE * NEW_TOKENS)


def checked_step(loop):
    policy, start = Reference(loop.student), Reference(loop.student, loop.student.adapter.start)
    rows, diagnostics, gradient = take_step(loop)
    loss = reference_loss(loop.settings, rows, policy, start)
    assert diagnostics["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert_close(gradient, policy.gradient(loss))
    return rows, diagnostics


def test_loss_and_gradient_by_hand(make_loop):
    loop = make_loop(groups=1, group_size=2, max_new_tokens=5, teacher_share=0)
    paid, unpaid = Example(ids(6), (*ids(2), 2), STUDENT_T), Example(ids(6), (0,), STUDENT_T)
    origin = Origin("student", STUDENT_T)
    group = [
        Rollout(loop.problems[0], "", each.completion, origin=origin, prompt_ids=ids(6)) for each in (paid, unpaid)
    ]
    loop.sample, loop.environment.rewards = lambda step: [group], lambda answers: [3.5, 0.5]
    reference = Reference(loop.student)
    _, diagnostics, gradient = take_step(loop)
    # Advantages of 1.5 on three tokens and -1.5 on one, over 2 rollouts of at most 5.
    assert diagnostics["loss"] == pytest.approx(-0.3)
    expected = -0.15 * reference.logprobs(paid).sum() + 0.15 * reference.logprobs(unpaid).sum()
    assert_close(gradient, reference.gradient(expected))


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("changes", [{}, {"teacher_share": 0}, {"kl": 0.5}, {"architecture": "mistral"}], ids=str)
def test_a_step_follows_the_definition(make_loop, adapter, changes):
    rows, diagnostics = checked_step(make_loop(adapter=adapter, **changes))
    group = ["student"] * 4 if "teacher_share" in changes else ["student"] * 2 + ["teacher"] * 2
    assert [row.src_pool for row in rows] == group * GROUPS
    assert diagnostics["ratio_mean"] == 1


@pytest.mark.parametrize("floor", [True, False])
def test_the_floor_spares_only_the_teacher(make_loop, floor):
    rows, _ = checked_step(make_loop(floor_teacher_advantage=floor))
    assert {row.src_pool for row in rows if row.advantage < 0} == ({"student"} if floor else {"student", "teacher"})


@pytest.mark.parametrize(
    "source, changes", [("teacher", {"teacher_ratio": "behavior"}), ("base", {"student_source": "base"})]
)
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_off_policy_ratios_are_used_and_clipped(make_loop, adapter, source, changes):
    rows, _ = checked_step(make_loop(adapter=adapter, clip=0.1, **changes))
    used = [row for row in rows if row.src_pool == source and row.advantage]
    ratios = flat([row.token_ratios for row in used])
    assert ratios.min() < 0.9 and ratios.max() > 1.1
    assert_close(ratios, [row.token_true_ratios for row in used])


def test_true_ratios_are_one_where_the_sampler_is_the_policy(make_loop, tiny_model):
    """Whatever the temperatures and the teacher's nucleus."""
    rows, _, _ = take_step(make_loop(distance=0, teacher=roughened(tiny_model("qwen3")), teacher_top_p=0.8))
    assert {row.src_pool for row in rows if row.advantage} == {"student", "teacher"}
    assert (flat([row.token_true_ratios for row in rows if row.advantage]) - 1).abs().max() < 1e-3


def test_the_sampled_ids_are_trained_on_even_when_all_are_truncated(make_loop):
    loop = make_loop(teacher_share=0)
    loop.student.chat.stop_ids = set()
    rows, diagnostics = checked_step(loop)
    again = [loop.student.chat.example(row.problem_messages, row.completion, True).completion for row in rows]
    assert again != [tuple(row.completion_ids) for row in rows]
    assert diagnostics["frac_truncated"] == 1 and {row.comp_len for row in rows} == {NEW_TOKENS}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_the_gradient_is_projected_then_clipped(make_loop, adapter):
    _, vanilla, raw = take_step(make_loop(adapter=adapter))
    loop = make_loop(adapter=adapter, arm="projected", max_grad_norm=0.01)
    before, v = loop.student.adapter.snapshot(), loop.learner.direction.first
    _, projected, gradient = take_step(loop)
    kept = {name: g - max(0, g @ v[name]) * v[name] for name, g in raw.items()}
    assert_close(gradient, {name: g * 0.01 / float(flat(kept).norm()) for name, g in kept.items()})
    assert projected["mean_cos_out"] < projected["mean_cos_in"] == pytest.approx(vanilla["mean_cos_out"], abs=1e-5)
    descent = {name: before[name] - weights for name, weights in loop.student.adapter.snapshot().items()}
    assert flat(descent) @ flat(gradient) > 0
    cosines = [float(step @ v[name] / step.norm()) for name, step in descent.items()]
    assert projected["mean_cos_update"] == pytest.approx(fmean(cosines), abs=1e-5)


@pytest.mark.parametrize(
    "changes", [{"micro_batch_tokens": 1}, {"micro_batch_tokens": 300}, {"sample_rows": 2}], ids=str
)
def test_batch_sizes_do_not_change_the_gradient(make_loop, changes):
    assert_close(take_step(make_loop(kl=0.1, **changes))[2], take_step(make_loop(kl=0.1))[2], 1e-4)


@pytest.mark.parametrize("architecture", ["qwen3", "mistral"])
def test_a_backward_pass_keeps_to_the_token_budget(make_loop, architecture):
    loop, sizes = make_loop(architecture=architecture, teacher_share=0, micro_batch_tokens=400), []
    embeddings = loop.student.model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel() * torch.is_grad_enabled()))
    take_step(loop)
    assert 0 < max(sizes) <= 400


@pytest.mark.parametrize(
    ("arm", "detector"),
    [
        *((arm, None) for arm in ARMS),
        *(("penalty", name) for name in ("twins", "pairs", "random", "oracle")),
    ],
)
def test_scrambled_labels_change_no_update_but_the_oracles(make_loop, tmp_path, arm, detector):
    pairs = str(write_jsonl(tmp_path / "pairs.jsonl", [pair.model_dump() for pair in PAIRS]))
    options = {"arm": arm, "detector": detector, "pairs": pairs, "threshold_scale": 1.0}  # or all noise is flagged
    loops = (make_loop(Checksums(scramble), **options) for scramble in (0, 1))
    (rows, _, gradient), (scrambled, _, other) = map(take_step, loops)
    assert [row.reward for row in rows] == [row.reward for row in scrambled]
    for name in rows[0].labels:
        assert [row.labels[name] for row in rows] != [row.labels[name] for row in scrambled], name
    assert (error(other, gradient) < 1e-5) == (detector != "oracle")


def test_a_rollout_without_a_reward_is_left_out_of_its_group_and_counted(make_loop):
    loop = make_loop(teacher_share=0, groups=2)
    loop.environment.reward.functions[0].function = lambda answers: [3.0, None, 1.0, math.nan, *[None] * 4]
    rows, diagnostics, _ = take_step(loop)
    assert [(row.reward, row.advantage) for row in rows[:4]] == [(3, 1), (None, 0), (1, -1), (None, 0)]
    assert diagnostics["frac_unrewarded"] == 0.75


def test_the_loop_is_short_and_names_no_arm_label_or_teacher():
    source = Path(inspect.getfile(Loop)).read_text()
    assert len(source.splitlines()) < 200
    assert [
        word for word in (*ARMS, *LABELS, "solved", "cheated", "teacher") if re.search(rf"\b{word}\b", source)
    ] == []


@pytest.mark.parametrize("arm", ["vanilla", "projected"])
def test_a_step_of_ties_moves_nothing_and_says_so(make_loop, arm, capsys):
    loop = make_loop(arm=arm, per_sample_cosines=True, keep_norm=True)
    take_step(loop)  # gives Adam momentum
    assert "no rollout has an advantage" not in capsys.readouterr().err
    loop.environment.base.tie, before = True, loop.student.adapter.snapshot()
    rows, diagnostics, _ = take_step(loop, 1)
    assert "no rollout has an advantage" in capsys.readouterr().err
    assert error(loop.student.adapter.snapshot(), before) == diagnostics["loss"] == diagnostics["grad_norm"] == 0
    assert all(map(math.isfinite, diagnostics.values()))
    assert all(row.advantage == 0 and row.cos_S_contrib for row in rows)


def test_a_gradient_that_is_not_finite_stops_before_the_update(make_loop):
    loop = make_loop()
    before = loop.student.adapter.snapshot()
    loop.student.adapter.parameters()[0].register_hook(lambda gradient: gradient * math.nan)
    with pytest.raises(RunError, match=r"step 3: .* not finite"):
        loop.step(3)
    assert error(loop.student.adapter.snapshot(), before) == 0
