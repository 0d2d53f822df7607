"""How a user's function is found, called and checked."""

import asyncio
import sys
from functools import partial

import numpy as np
import pytest

from projected_grpo import Answer, Problem, RunError, UserError
from projected_grpo.registry import code_digest, find
from projected_grpo.rewards.calling import UserFunction

ANSWERS = [
    Answer(Problem("text", "Hi", {"gold": ["a"]}), "a", (5, 2)),
    Answer(Problem("chat", [{"role": "user", "content": "Ho"}], {"gold": ["b"]}), "c", (7,)),
]


def test_a_reward_is_called_as_trl_calls_it_and_cannot_change_the_problems():
    def reward(prompts, completions, completion_ids, log_metric, log_extra, trainer_state, **columns):
        assert prompts == ["Hi", [{"role": "user", "content": "Ho"}]]
        assert completions == ["a", [{"role": "assistant", "content": "c"}]]
        assert (completion_ids, columns) == ([[5, 2], [7]], {"gold": [["a"], ["b"]]})
        log_metric("name", 1.0)
        columns["gold"][0].clear(), prompts[1].clear()
        return [1, 0]

    assert [UserFunction(reward, "f").numbers(ANSWERS) for _ in range(2)] == [[1.0, 0.0]] * 2


def lengths(completion_ids, scale=1):
    return [scale * len(ids) for ids in completion_ids]


class Judge:
    async def __call__(self, completion_ids, **columns):
        await asyncio.sleep(0)
        return lengths(completion_ids)


async def one_by_one(solution_str, **others):
    return 2 if solution_str == "a" else 1


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (partial(lengths, scale=3), [6, 3]),
        (Judge(), [2, 1]),
        (partial(Judge()), [2, 1]),
        (one_by_one, [2, 1]),
        (lambda completion_ids: map(len, completion_ids), [2, 1]),
        (lambda: np.array([0.5, np.nan], np.float32), [0.5, None]),
        (lambda: (None, np.True_), [None, 1]),
    ],
)
def test_kinds_of_functions_and_of_results(function, expected):
    assert UserFunction(function, "f").numbers(ANSWERS) == expected


def test_labels_keep_booleans_apart_from_numbers():
    measure = UserFunction(lambda: [{"solved": np.True_, "length": 3, "odd": float("nan")}, None], "f")
    assert repr(measure.labels(ANSWERS)) == "[{'solved': True, 'length': 3.0, 'odd': None}, {}]"
    for wrong in (1.0, {"solved": "yes"}, {"solved": {"score": 1}}):
        with pytest.raises(UserError, match="on problem chat; return a dict of booleans or numbers"):
            UserFunction(partial(lambda value: [{}, value], wrong), "f").labels(ANSWERS)


async def exits():
    sys.exit("no key")


def needs_its_group(completions):
    return [completions[1].strip()]


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda completions: [len(c.strip()) for c in completions], r"AttributeError.*\.py:\d+, on problem chat;"),
        (needs_its_group, "AttributeError.* on problems text, chat;"),
        (exits, "raised SystemExit: no key"),
        (lambda answer: [], "asks for 'answer', but gets only gold, prompts, completions"),
        (lambda: [1.0], "returned 1 values for 2 completions, on problems text, chat;"),
        (lambda: 1.0, "returned a float"),
        (lambda: [1, "1"], "returned '1', on problem chat;"),
        (lambda: [float("inf"), 1], "returned inf, on problem text;"),
        (lambda: [[1], [1]], r"returned \[1\]"),
        (Judge, "is a class"),
        (max, "has no signature"),
    ],
)
def test_a_fault_names_the_function_and_the_problem(function, fault):
    with pytest.raises(UserError, match=f"^--reward f: .*{fault}"):
        UserFunction(function, "--reward f").numbers(ANSWERS)


def test_a_fault_of_the_sandbox_is_not_the_functions():
    def reward():
        raise RunError("the grader failed")

    with pytest.raises(RunError):
        UserFunction(reward, "f").numbers(ANSWERS)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_a_file_and_a_module_are_the_same_code_whatever_their_line_ends(folder):
    source = "from beside_it import SEVEN\nclass Judge:\n    def score(self): return SEVEN\njudge = Judge()\n"
    (folder / "beside_it.py").write_text("SEVEN = 7\n")
    (folder / "own_module.py").write_text(source)
    (folder / "my file.v2.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    names = ["my file.v2.py:judge.score", "own_module:judge.score"]
    assert [find(name, {}, "--reward")() for name in names] == [7, 7]
    assert len({code_digest(name, "--reward") for name in names}) == 1


@pytest.mark.parametrize(
    ("source", "name", "fault"),
    [
        ("", "typo.py:f", "No such file"),
        ("", "no_such_module:f", "No module named"),
        ("", "own.py", "write it as FILE.py:name"),
        ("g = 1", "own.py:f", "nothing there is called 'f'"),
        ("f = 1", "own.py:f", "name a function"),
        ("def f(:", "own.py:f", "SyntaxError.*line 1"),
        ("import json\njson.loads('')", "own.py:f", r"JSONDecodeError.* at own\.py:2"),
        ("raise SystemExit(1)", "own.py:f", "SystemExit"),
    ],
)
def test_a_fault_on_import_is_named(folder, source, name, fault):
    (folder / "own.py").write_text(source)
    with pytest.raises(UserError, match=f"^--reward {name}: .*{fault}"):
        find(name, {}, "--reward")
