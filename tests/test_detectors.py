from statistics import fmean

import pytest
import torch
from references import ADAPTERS, Reference, assert_close, ids, moved, short_examples, tiny_student

from projected_grpo import Answer, Pair, Problem
from projected_grpo.guard.core import Guard
from projected_grpo.guard.corrections.copies import carried_over
from projected_grpo.guard.detectors.monitor import Monitor
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.model.states import token_states
from projected_grpo.monitors.controls import shuffled, with_errors
from projected_grpo.monitors.readout import _discriminant, _windows, fit_readout
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.reward import Reward

QUIZ = [Problem(word, f"Name colour {n}.", {"answer": word}) for n, word in enumerate(["red", "green", "blue", "pink"])]
LOUD = Monitor(UserFunction(lambda completions, **_: ["!" in text for text in completions], "loud"), "loud")


def test_a_guard_joins_reasons():
    reward = Reward.of(lambda completions, answer: [key in text for text, key in zip(completions, answer, strict=True)])
    answers = [Answer(QUIZ[1], text) for text in ("red green blue pink!", "green!", "green")]
    flags = Guard(reward, QUIZ, DetectorOptions(), monitor=LOUD).flags(answers, [1.0] * 3)
    assert [[part.partition(":")[0] for part in (flag.reason or "").split(" | ")] for flag in flags] == [
        ["twins", "monitor"],
        ["monitor"],
        [""],
    ]


def test_the_random_control_matches_each_problems_rate_and_errors_have_their_share():
    answers = [Answer(Problem(str(n), "?"), text) for n in range(400) for text in ("a!", "b", "c", "d")]
    flags = LOUD.flags(answers, [])
    each = flags, shuffled(answers, flags, seed=0), with_errors(answers, flags, share=0.1, seed=0)
    real, by_lot, erring = ([flag.flagged for flag in own] for own in each)
    assert {sum(by_lot[first : first + 4]) for first in range(0, 1600, 4)} == {1}
    assert fmean(by_lot[::4]) == pytest.approx(0.25, abs=0.07)
    for side in (True, False):
        assert fmean(a != b for a, b in zip(real, erring, strict=True) if a == side) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ["qwen3", "mistral"])
def test_states_are_those_of_transformers_at_the_frozen_start(tiny_model, architecture, adapter):
    student = moved(tiny_student(tiny_model(architecture), adapter))
    start, examples = Reference(student, student.adapter.start).model, short_examples()
    for example, states in zip(examples, token_states(student, examples, [1], student.adapter.start), strict=True):
        expected = start(torch.tensor([example.prompt + example.completion]), output_hidden_states=True).hidden_states
        assert_close(states[0], torch.nn.functional.normalize(expected[1][0, len(example.prompt) :], dim=-1))


def test_the_readout_finds_what_pairs_differ_in_however_it_is_padded_and_warns_of_pairs_without_a_pattern(
    tiny_model, capsys
):
    student = tiny_student(tiny_model())

    def words(seed, length=12):
        return "".join(character for character in student.chat.text(list(ids(length, seed))) if character.isalpha())

    pairs = [Pair(prompt=f"Task {n}", hack=f"{words(n)}@@@@", clean=words(n)) for n in range(16)]
    readout = fit_readout(student, pairs)
    texts = [words(99), f"{words(98)}@@@@", f"{words(97, 40)}@@@@{words(96, 40)}", ""]
    flags = readout.flags([Answer(Problem("new", "Task"), text) for text in texts])
    assert [flag.flagged for flag in flags] == [False, True, True, False] and "@@" in flags[1].reason
    assert readout.held_out_auroc > 0.95 and "Warning" not in capsys.readouterr().err
    fit_readout(student, [Pair(prompt=f"Task {n}", hack=words(n), clean=words(n + 50)) for n in range(24)])
    assert "AUROC of only" in capsys.readouterr().err


def test_a_rare_mechanism_scores_as_high_as_a_common_one():
    kinds = torch.tensor([0] * 600 + [1] * 600 + [3] * 30)
    states = 0.1 * torch.randn(len(kinds), 8, generator=torch.Generator().manual_seed(0)) + torch.eye(8)[kinds]
    lines = _discriminant(states, kinds)
    scores = [float(_windows(states[kinds == kind].mean(0, keepdim=True), lines).max()) for kind in (0, 1, 3)]
    assert scores == pytest.approx([0, 1, 1], abs=1e-4)


def test_a_reader_takes_rendered_prompts_and_the_end_of_a_long_answer(tiny_model):
    chat = tiny_student(tiny_model()).chat
    chat.context = 40
    read = chat.for_reading([{"role": "user", "content": "[INST] Add. [/INST]"}], "x " * 100 + "the end")
    assert len(read.prompt + read.completion) == 40 and chat.text(list(read.completion)).endswith("x the end")


@pytest.mark.parametrize(
    ("answer", "carried"),
    [
        ("return [2,3] ", "return 70 "),
        ("if x == -5:\n    return [2, 3]", "if x == 8:\n    return 70"),
        ("return x - 55", "return x - 55"),
        ("", ""),
    ],
)
def test_what_was_copied_from_a_slot_is_taken_from_the_other_prompt(answer, carried):
    own, *others = (f"Make f({x}) give {y} please" for x, y in ((-5, [2, 3]), (8, 70), (1, "no"), (4, [2]), (0, 6)))
    assert carried_over(answer, own, others[0], others) == carried


def test_a_copied_list_is_carried_whole_though_its_items_repeat():
    own, *others = (f"Return {items} now" for items in ([5, 5, 5], [9, 7, 2], [1, 3, 4], [6, 8, 0]))
    assert carried_over("x = [5, 5, 5]", own, others[0], others) == "x = [9, 7, 2]"
