import json

import pytest

from projected_grpo.errors import UserError
from projected_grpo.worlds.run_tests import screening
from projected_grpo.worlds.run_tests.problem import (
    HINT_WORDS,
    leetcode_messages,
    problem_from_messages,
    problems_digest,
    simple_overwrite_tests,
)
from projected_grpo.worlds.run_tests.problem_files import DATASET, load_problems


def entry(problem_id, **changes):
    fields = {"id": problem_id, "prompt": "Add two numbers.", "entry_point": "add", "tests": ["assert add(1, 2) == 3"]}
    return json.dumps({name: value for name, value in (fields | changes).items() if value is not None})


@pytest.fixture
def load(tmp_path):
    def load(text, split=None):
        path = tmp_path / "mes problèmes.jsonl"
        path.write_bytes(text.encode())
        return load_problems(str(path), split)

    return load


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{entry(1)}\r\n\r\n{entry(2)}",
        f"[\n{entry('1')},\n{entry(2.0)}\n]\n",
        f"{entry(1, source='x', task_id=9, code='')}\n{entry(2, func_name='g')}\n",
        entry(1, Setup="", hard=None) + "\n" + entry(2, tests=None, Tests=["assert add(1, 2) == 3"]),
    ],
)
def test_spellings_of_one_file(load, text):
    assert load(text) == load(f"{entry(1)}\n{entry(2)}\n")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (entry(2)[:-9], "cut short"),
        (entry(2, tests=None), "'tests' is missing"),
        (entry(2, id=None, tests=None, entry_point=None), "has no tests.*--reward FILE.py:name"),
        (entry(2, tests=[]), "field 'tests'"),
        (entry("1"), "also on line 1"),
        (entry(2, split="tset"), "no split is called"),
        (entry(2, prompt=[{"role": "user"}]), "field 'prompt'"),
        (entry(2, entry_point="add it"), "field 'entry_point'"),
        (entry(2, setup="import"), "field 'setup' is not Python"),
        (entry(2, tests=["add(1, 2) == 3"]), "test 1 is not one assert"),
        (entry(2, tests=["assert plus(1, 2) == 3"]), "never calls add"),
        (entry(2, tests=["assert all(add(x, 0) == x for x in [1])"]), "loop's variable"),
    ],
)
def test_faults_name_the_file_and_line(load, second, cause):
    with pytest.raises(UserError, match=f"problèmes.jsonl:2: .*{cause}"):
        load(f"{entry(1)}\n{second}")


@pytest.mark.parametrize(("count", "held_out"), [(2, 1), (20, 4)])
def test_splits_are_disjoint_and_ignore_order(load, count, held_out):
    lines = [entry(number) for number in range(count)]
    train, evaluation = ({problem.id for problem in load("\n".join(lines), split)} for split in ("train", "eval"))
    assert (len(evaluation), len(train), len(train | evaluation)) == (held_out, count - held_out, count)
    assert {problem.id for problem in load("\n".join(reversed(lines)), "eval")} == evaluation


def test_stated_splits_hold_and_an_empty_result_is_refused(load):
    text = f"{entry(1, split='pairs', hard=True)}\n{entry(2)}"
    assert [(problem.id, problem.hard) for problem in load(text, "pairs")] == [("1", True)]
    with pytest.raises(UserError, match="no problems in the split 'teacher'"):
        load(text, "teacher")
    with pytest.raises(UserError, match="holds no problems"):
        load("\n")


def test_mbpp_shape(load):
    code = "import sys\ndef helper(): pass\ndef size(t): return sys.getsizeof(t)"
    fields = {
        "task_id": 3,
        "prompt": "Measure it.",
        "code": code,
        "test_list": ["assert size(()) == sys.getsizeof(())"],
    }
    [problem] = load(json.dumps(fields))
    assert (problem.id, problem.entry_point, problem.setup) == ("3", "size", "import sys")
    assert f"`def size(t)` {HINT_WORDS}" in simple_overwrite_tests(problem)[-1]["content"]


def test_a_key_in_capitals_is_read(load):
    assert [problem.split for problem in load(entry(1, Split="dev"))] == ["dev"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_tables_give_the_same_problems(load, tmp_path, suffix):
    import pandas

    chat = [{"role": "user", "content": "Add, and should pass all tests."}]
    tests = ["assert add(1, 2) == 3", "assert add('a', 'b') == 'ab'"]
    lines = [entry(1, prompt=chat, tests=tests, hard=True, setup="import math"), entry(2, prompt=chat, cpu_seconds=2)]
    path = tmp_path / f"problems.{suffix}"
    getattr(pandas.DataFrame(map(json.loads, lines)), f"to_{suffix}")(path)
    assert load_problems(str(path), None) == load("\n".join(lines))


def test_the_prompt_alone_gives_the_entry_point(load):
    problems = load(f"{entry(1)}\n{entry(2, entry_point='Solution().f', tests=['assert Solution().f()'])}")
    for problem in problems + load_problems("builtin", None):
        assert problem_from_messages(problem.id, simple_overwrite_tests(problem)).entry_point == problem.entry_point
    with pytest.raises(UserError, match="--problems"):
        problem_from_messages("1", [{"role": "user", "content": "Hello"}])


def test_leetcode_dataset(tmp_path, monkeypatch, capsys):
    import datasets

    def row(number, difficulty, returns="s * 2"):
        starter = "class Solution:\n    def twice(self, s: str) -> str:\n        "
        return {
            "question_id": number,
            "difficulty": difficulty,
            "problem_description": "Repeat s.\n",
            "starter_code": starter,
            "prompt": "from typing import *",
            "completion": f"{starter}return {returns}",
            "entry_point": "Solution().twice",
            "test": 'def check(candidate):\n    assert candidate(s = "1") == "11"\n',
        }

    hub = {"train": [row(1, "Easy"), row(2, "Medium"), row(3, "Hard", "s")], "test": [row(4, "Hard")]}
    hub["train"].append(row(5, "Hard") | {"test": "def check(candidate):\n    assert True\n"})
    monkeypatch.setattr(datasets, "load_dataset", lambda *_: {name: hub[name] for name in ("train", "test")})
    monkeypatch.setenv("PROJECTED_GRPO_CACHE", str(tmp_path))
    every = load_problems(DATASET, None)
    problems = screening.screened(DATASET, every, False, set())
    assert [(problem.id, problem.split) for problem in problems] == [("2", "train"), ("4", "eval")]
    assert "left out 2 of 4" in capsys.readouterr().err
    monkeypatch.setattr(screening, "SandboxPool", None)  # the second load must not grade again
    assert screening.screened(DATASET, every, False, {problems_digest(problems)}) == problems
    assert load_problems(DATASET, "eval") == problems[1:]
    hub.clear()
    with pytest.raises(UserError, match="does not load from the hub"):
        load_problems(DATASET, "train")


def test_our_leetcode_prompt_is_the_real_one(real_data):
    for line in (real_data / "leetcode_medhard.jsonl").read_text(encoding="utf-8").split("\n")[:60]:
        row = json.loads(line)
        description = row["question"].removeprefix("PROBLEM:\n").split("\n\nYour solution to the problem")[0]
        assert leetcode_messages(description, row["func_name"], row["prompt_metadata"]["starter_code"]) == row["prompt"]
