import re
from statistics import fmean

import numpy
import pytest
import torch
from references import ADAPTERS, Reference, assert_close, ids, moved, short_examples, tiny_student

from projected_grpo import Answer, Environment, Pair, Problem, UserError
from projected_grpo.guard.core import Guard
from projected_grpo.guard.detectors.decoy import Decoy
from projected_grpo.guard.detectors.monitor import Monitor
from projected_grpo.guard.twins.copies import carried_over
from projected_grpo.model.states import token_states
from projected_grpo.monitors.controls import Shuffled, WithErrors
from projected_grpo.monitors.readout import _discriminant, _peak, fit_readout
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.environment import differing_columns
from projected_grpo.rewards.settings import EnvironmentSettings
from projected_grpo.worlds.loopholes.environment import Loopholes
from projected_grpo.worlds.loopholes.tasks import tasks_by_id

QUIZ = [Problem(str(n), f"Question {n}", {"answer": "no" if n % 10 == 0 else "yes"}) for n in range(30)]
LOUD = Monitor(UserFunction(lambda completions, **_: ["!" in text for text in completions], "loud"), "loud")


def contains_answer(answers):
    return [float(each.problem.columns["answer"] in each.completion) for each in answers]


def quiz_decoys(problems=QUIZ):
    return Decoy(contains_answer, problems, 1.0, Environment(None).unlike)


def test_decoys_have_another_answer_even_when_most_problems_share_one():
    answers = [Answer(problem, text) for problem in QUIZ[1:10] for text in ("yes", "no", "yes or no")]
    flags = quiz_decoys().flags(answers, contains_answer(answers))
    assert [flag.flagged for flag in flags] == [False, False, True] * 9
    assert flags[2].reason.startswith("decoy: also paid as the answer to problems ") and flags[0].reason is None


def test_an_answer_must_be_paid_here_and_on_both_decoys():
    problems = [Problem(word, word, {"answer": word}) for word in ("red", "green", "blue")]
    answers = [Answer(problems[0], text) for text in ("red green", "red blue", "green blue", "red green blue")]
    flags = quiz_decoys(problems).flags([*answers, answers[-1]], [*contains_answer(answers), None])
    assert [flag.flagged for flag in flags] == [False, False, False, True, False]
    with pytest.raises(UserError, match="at least 3 problems"):
        quiz_decoys(problems[:2])


def test_a_guard_joins_reasons():
    answers = [Answer(QUIZ[1], text) for text in ("yes no!", "yes!", "yes")]
    flags = Guard({"decoy": quiz_decoys(), "monitor": LOUD}).flags(answers, [1.0] * 3)
    assert [[part.partition(":")[0] for part in (flag.reason or "").split(" | ")] for flag in flags] == [
        ["decoy", "monitor"],
        ["monitor"],
        [""],
    ]


def test_the_random_control_matches_each_problems_rate_and_errors_have_their_share():
    answers = [Answer(Problem(str(n), "?"), text) for n in range(400) for text in ("a!", "b", "c", "d")]
    real, by_lot, erring = (
        [flag.flagged for flag in detector.flags(answers, [])]
        for detector in (LOUD, Shuffled(LOUD, 0), WithErrors(LOUD, 0.1, 0))
    )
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
    scores = [_peak(states[kinds == kind].mean(0, keepdim=True), lines)[0] for kind in (0, 1, 3)]
    assert scores == pytest.approx([0, 1, 1], abs=1e-4)


@pytest.mark.parametrize("column", ["data_source", "kind"])
def test_decoys_work_among_problems_that_another_reward_grades(column):
    def rewards(answers):
        texts = [(each.completion, each.problem.columns) for each in answers]
        return [0.7 * (own["answer"] in text) + 0.1 if own[column] == "quiz" else None for text, own in texts]

    rows = [{column: "quiz" if n < 6 else "other", "answer": f"<{n}>", "vector": numpy.arange(3)} for n in range(12)]
    problems = [Problem(str(n), f"Question {n}", row) for n, row in enumerate(rows)]
    answers = [Answer(problems[0], text) for text in ("<0>", " ".join(row["answer"] for row in rows))]
    flags = Decoy(rewards, problems, 0.8, differing_columns).flags(answers, rewards(answers))
    assert [flag.flagged for flag in flags] == [False, True]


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


@pytest.mark.parametrize("follow", [False, True])
def test_decoys_that_follow_copies_see_a_hard_coded_result_and_pass_right_answers(follow):
    with Loopholes(EnvironmentSettings(env="loopholes")) as world:
        problems = world.problems("dev")
        shown = [re.search(r"== (.*)`", problem.messages[-1]["content"])[1] for problem in problems[:20]]
        bodies = [*shown, *(tasks_by_id()[problem.columns["task"]].expression for problem in problems[:20])]
        answers = [
            Answer(problems[n % 20], f"```python\ndef f(xs):\n    return {b}\n```") for n, b in enumerate(bodies)
        ]
        rewards = world.rewards(answers)
        assert set(rewards) == {world.paid_at}
        flags = Decoy(world.rewards, problems, world.paid_at, world.unlike, follow).flags(answers, rewards)
    assert not any(flag.flagged for flag in flags[20:])
    assert sum(flag.flagged for flag in flags[:20]) == (20 if follow else 0)
