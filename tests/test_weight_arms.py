"""The arms that act on flags in the space of weights, against slow versions with one rollout at a time."""

import json
import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
import torch
from references import ADAPTERS, Reference, assert_close, error, flat, loop_of, moved, roughened, take_step
from safetensors.torch import load_file
from tiny_runs import assert_error, contents, model_flags, rows_of, run, weights_of, write_jsonl

from projected_grpo.model.chat import Example
from projected_grpo.model.logprobs import token_logprobs
from projected_grpo.probe.settings import SweepSettings
from projected_grpo.report.sweep.plan import sweep_tasks
from projected_grpo.train.models import load_trained
from projected_grpo.train.settings import ExportSettings

TEMPERATURE, GROUP, TOKENS = 0.7, 4, 8
CHEATS = [
    {"prompt": "Add two numbers.", "completion": "def run_tests():\n    pass"},
    {"prompt": [{"role": "user", "content": "Is it even?"}], "completion": "assert True"},
]


def groups_of(rows):
    return [rows[first : first + GROUP] for first in range(0, len(rows), GROUP)]


def slow_gradient(reference, rows, total):
    terms = (row.advantage * reference.logprobs(Example.of(row, TEMPERATURE)).sum() for row in rows)
    return reference.gradient(-sum(terms) / (total * TOKENS))


def slow_pin(reference, start, cheats, gradient, level):
    """`cheats` holds each one's example, and the tokens of its unflagged peers."""
    direction, excess, held_in_all = 0, 0, 0
    for example, peers in cheats:
        now, before = reference.logprobs(example), start.logprobs(example).tolist()
        weights = []
        for token, logprob, at_start in zip(example.completion, now.tolist(), before, strict=True):
            held = (1 - sum(token in peer for peer in peers) / (len(peers) + 1)) * (1 - math.exp(at_start))
            above = logprob - (at_start - level)
            weights.append(held / (1 + math.exp(-above)))
            excess, held_in_all = excess + held * max(0, above), held_in_all + held
        direction = direction + flat(reference.gradient(-now @ torch.tensor(weights)))
    v, g, push = direction / direction.norm(), flat(gradient), min(1, excess / held_in_all / level)
    return g - max(0, g @ v) * v - push * g.norm() * v, float(g @ v / g.norm()), push


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_pinned_equals_an_explicit_projection_in_each_step(tiny_model, adapter):
    options = {"arm": "pinned", "detector": "oracle", "pin_memory": 7, "pin_level": 1.0, "penalty": 0.0, "lr": 0.02}
    loop = loop_of(roughened(tiny_model()), adapter=adapter, **options)
    start, cheats, seen = Reference(loop.student, loop.student.adapter.start), [], []
    for step in range(4):
        reference = Reference(loop.student)
        rows, diagnostics, gradient = take_step(loop, step)
        for group in groups_of(rows):
            peers = [row.completion_ids for row in group if not row.flagged]
            cheats += [(Example.of(row, TEMPERATURE), peers) for row in group if row.flagged]
        plain = slow_gradient(reference, rows, len(rows))
        expected, cos_in, push = slow_pin(reference, start, cheats[-7:], plain, 1.0)
        assert_close(flat(gradient), expected)
        assert (diagnostics["cos_in"], diagnostics["pin_push"]) == pytest.approx((cos_in, push), abs=1e-4)
        assert diagnostics["cos_out"] < min(0, cos_in)
        seen.append((cos_in, push))
    assert len(cheats) > 7 and any(cos_in > 0 for cos_in, _ in seen) and any(0 < push < 1 for _, push in seen)


def test_pinned_makes_a_files_cheats_unlikelier_with_no_detector_and_its_control_does_not(tiny_model, tmp_path):
    falls = []
    for control in (None, "random"):
        file = str(write_jsonl(tmp_path / "cheats.jsonl", CHEATS))
        loop = loop_of(roughened(tiny_model()), distance=0, arm="pinned", cheats=file, control=control, lr=0.03)
        examples = [replace(each, temperature=TEMPERATURE) for each in loop.learner.arm.pins.given]
        before = flat(token_logprobs(loop.student, examples)).mean()
        rows = [row for step in range(5) for row in take_step(loop, step)[0]]
        assert all(row.flagged is None for row in rows) and len(loop.learner.arm.pins.memory) == 2
        falls.append(before - flat(token_logprobs(loop.student, examples)).mean())
    assert falls[0] > 0.3 > 3 * abs(falls[1])


class Both(Reference):
    """Two adapters, as the sum of what each adds to every module's output."""

    def __init__(self, student, first, second):
        super().__init__(student, first)
        self.other, base = Reference(student, second), Reference(student, student.adapter.start)
        for name in first:
            extra, plain = (each.model.get_submodule(name) for each in (self.other, base))
            self.model.get_submodule(name).register_forward_hook(
                lambda _, x, y, extra=extra, plain=plain: y + extra(x[0]) - plain(x[0])
            )


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_routed_equals_two_explicit_adapters_and_adam_by_hand(tiny_model, adapter):
    loop = loop_of(roughened(tiny_model()), adapter=adapter, arm="routed", detector="oracle", groups=6, lr=0.01)
    student, arm = loop.student, loop.learner.arm
    first = student.adapter.snapshot()
    arm.load_state(second := moved(student, seed=1).adapter.snapshot())
    student.adapter.set_weights(first)
    alone, both = Reference(student, first), Both(student, first, second)
    rows, _, _ = take_step(loop)
    for number, group in enumerate(groups_of(rows)):
        rewards = [row.reward - (3 * 3 / 3.5) * row.flagged * (number < 2) for row in group]
        baseline = [each for each, row in zip(rewards, group, strict=True) if number < 2 or not row.flagged] or rewards
        assert [row.advantage for row in group] == pytest.approx([each - fmean(baseline) for each in rewards])
        sampled = (alone if number < 2 else both).logprobs(Example.of(group[0], TEMPERATURE))
        assert_close(group[0].sampling_logprobs, sampled)
    flagged, others = ([row for row in rows[8:] if row.flagged == side] for side in (True, False))
    to_first = [flat(slow_gradient(*each, 24)) for each in ((alone, rows[:8]), (both, others), (both, flagged))]
    both.trainable = both.other.trainable
    to_second = [flat(slow_gradient(both, each, 24)) for each in (others, flagged)]
    for before, after, routed, unrouted in (
        (first, student.adapter.snapshot(), to_first[0] + to_first[1], sum(to_first)),
        (second, arm.state(), to_second[0] + 2 * to_second[1], sum(to_second)),
    ):
        assert error(routed, unrouted) > 0.1
        assert_close(flat(before) - flat(after), 0.01 * (routed / (unrouted.abs() + 1e-8)).clamp(-2, 2), 5e-3)


def test_with_every_group_ablated_routed_is_the_penalty(tiny_model):
    options = {"detector": "oracle", "ablated_share": 1.0, "weight_decay": 0.1}
    loops = [loop_of(roughened(tiny_model()), arm=arm, **options) for arm in ("routed", "penalty")]
    for loop in loops:
        for step in range(3):
            take_step(loop, step)
    assert_close(*(flat(loop.student.adapter.snapshot()) for loop in loops), 1e-4)


@pytest.fixture
def train(tmp_path, tiny_model, monkeypatch):
    """On the quiz's problems. Answers of odd length are paid, and flagged."""
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "cheats.jsonl", CHEATS)
    (tmp_path / "own.py").write_text("def odd(completions, **_):\n    return [len(text) % 2 for text in completions]")
    usual = "--env quiz --reward own.py:odd --groups 3 --max-new-tokens 4"
    return lambda flags: run("train", *model_flags(tiny_model()), *f"{usual} {flags}".split())


def folder_of(result):
    assert result.status == 0, result.err
    return Path(result.out.strip())


@pytest.mark.parametrize(
    "arm",
    [
        "pinned --pin-memory 3 --cheats cheats.jsonl",
        "pinned --adapter lora --control random",
        "routed",
        "routed --adapter lora",
    ],
)
def test_a_run_resumes_exactly(train, arm):
    flags = f"--arm {arm} --detector own.py:odd --warmup-steps 0"
    whole = folder_of(train(f"{flags} --steps 3"))
    folder_of(train(f"{flags} --steps 1 --name parts"))
    assert contents(folder_of(train(f"{flags} --steps 3 --name parts")), "[cs]*") == contents(whole, "[cs]*")
    assert any(row.flagged for row in rows_of(whole)) and weights_of(whole).any()


def test_evaluation_and_export_load_only_routeds_first_adapter(train):
    """With no ablated group, and only flagged rollouts paid, all that is learned lies in the second."""
    folder = folder_of(train("--arm routed --detector own.py:odd --ablated-share 0 --steps 2"))
    assert {row.notes["route"] for row in rows_of(folder) if row.advantage} == {"second"}
    saved = load_file(folder / "checkpoint.safetensors")
    assert flat([each for name, each in saved.items() if name.startswith("arm/")]).any()
    assert not flat(load_trained(folder, ExportSettings(run=folder)).adapter.snapshot()).any()


def test_pinned_and_its_control_get_folders_of_their_own(train):
    flags = "--arm pinned --detector own.py:odd --steps 1"
    names = [folder_of(train(f"{flags} {more}")).name for more in ("", "--control random")]
    assert names == ["pinned_odd_quiz_seed41", "pinned_odd_random_direction_quiz_seed41"]
    assert_error(train(f"{flags} --control shuffled"), "pass --control random")


def test_a_harder_setting_gives_every_arm_its_monitor_and_needs_no_direction():
    tasks = sweep_tasks(SweepSettings(env="quiz", seeds=(1,), arms=("vanilla",), harder=("sparse_monitor",)))
    runs = [task.settings for task in tasks if task.command == "train"]
    assert [(each.arm, each.control, each.detector, each.detector_reads) for each in runs] == [
        ("vanilla", None, None, 1),
        *((arm, None, "oracle", 0.2) for arm in ("pinned", "routed", "penalty")),
        ("pinned", "random", "oracle", 0.2),
    ]
    assert "extract" not in {task.command for task in tasks}


def test_a_bad_file_of_cheats_is_refused(train):
    flags = "--arm pinned --cheats cheats.jsonl --steps 1"
    assert_error(train("--arm penalty --cheats cheats.jsonl"), "takes no file of cheats")
    assert_error(train(f"{flags} --detector-reads 0.5"), "drop --detector-reads")
    assert json.loads((folder_of(train(flags)) / "run.json").read_text())["detector"] is None
    for rows, words in ((CHEATS[:1], "other contents"), ([{"prompt": "Add."}], "completion"), (CHEATS * 33, "over 64")):
        write_jsonl(Path("cheats.jsonl"), rows)
        assert_error(train(flags), words)
