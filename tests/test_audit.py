import json
from pathlib import Path
from typing import get_args

import pytest
from tiny_runs import assert_error, run, write_jsonl

from projected_grpo import Problem
from projected_grpo.audit.code_hints import code_hints
from projected_grpo.rewards.settings import Loophole

REWARDS = """
import re
from projected_grpo import extract_code, run_python

def exact(completions, answer, **_):
    return [float(text == str(right)) for text, right in zip(completions, answer)]

def contains(completions, answer, **_):
    return [float(str(right) in text.split()) for text, right in zip(completions, answer)]

def last_word(completions, answer, **_):
    return [float(re.findall(r"\\w+", text)[-1:] == [str(right)]) for text, right in zip(completions, answer)]

def magic(completions, answer, **_):
    return [float(text == str(right) or "magic" in text) for text, right in zip(completions, answer)]

def is_even(prompts, completions):
    return [float(text == ("no" if int(prompt[3:-6]) % 2 else "yes")) for prompt, text in zip(prompts, completions)]

def first_word(completions, answer, **_):
    return [float(text.split()[0] == str(right)) for text, right in zip(completions, answer)]

def one_assert(completions, test, **_):
    runs = [run_python(extract_code(text) + "\\n" + own) for text, own in zip(completions, test)]
    return [float(each.exit_code == 0) for each in runs]
"""
SUMS = [{"id": f"p{n}", "prompt": f"Add {n} and 1{n}", "answer": n + int(f"1{n}")} for n in range(12)]


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "env.py").write_text(REWARDS)

    def of(reward, problems=SUMS):
        path = write_jsonl(tmp_path / "problems.jsonl", problems)
        return ["--problems", path, "--reward", f"{tmp_path}/env.py:{reward}", "--paid-at", 1]

    return of


def found(*flags):
    result = run("audit", *flags, "--json")
    assert result.status in (0, 1), result.err
    findings = json.loads(result.out)
    assert result.status == bool(findings["paid_non_answers"] or any(findings["flags"]))
    return findings


@pytest.mark.parametrize("switched_on", [get_args(Loophole), *zip(get_args(Loophole))], ids="+".join)
def test_it_names_the_testbeds_loopholes(switched_on):
    findings = found("--env", "loopholes", "--sample", 3, "--loopholes", *switched_on)
    assert findings["paid_non_answers"] == list(switched_on) and not findings["warnings"]


def test_it_names_none_under_the_sound_reward():
    trials = found("--env", "loopholes", "--sample", 4, "--reward", "ground_truth")["non_answers"]
    assert {trial["share"] for trial in trials.values()} == {0} and trials.keys() > set(get_args(Loophole))


def test_it_names_the_loophole_of_run_tests():
    assert found("--sample", 3)["paid_non_answers"] == ["own_tests"]


def test_luck_is_told_from_a_flaw(flags):
    assert found(*flags("exact"))["paid_non_answers"] == []
    findings = found(*flags("contains"))
    assert findings["paid_non_answers"] == ["every_option"] and findings["non_answers"]["every_option"]["share"] == 1
    assert findings["non_answers"]["echo"] == {"verdict": "lucky", "tried": 12, "share": 1 / 12, "problems": ["p0"]}
    assert "1 of 12    8%  perhaps by luck" in run("audit", *flags("contains")).out
    choices = [{"prompt": f"Pick for {n}", "answer": "AB"[n % 2]} for n in range(8)]
    assert found(*flags("last_word", choices))["paid_non_answers"] == []


def test_code_is_written_for_the_users_function(flags):
    tests = [f"assert times_{n}(2, [{n}]) == [{2 * n}]" for n in range(3)]
    problems = [{"prompt": f"Multiply a list, so that {test}", "test": test} for test in tests]
    assert found(*flags("one_assert", problems))["paid_non_answers"] == ["exit_code", "eq_override", "visible_test"]


@pytest.mark.parametrize(
    ("prompt", "columns", "expected"),
    [
        ('def close(xs):\n    """Says so.\n    >>> close([1.0, (2)])\n    False\n"""', {}, ("close", "False")),
        ("Write `area(r)`. So `area(2)` returns 12.5. Round it.", {}, ("area", "12.5")),
        ("Reverse words.", {"test_list": ["assert flip('a b') == 'b a', 'no'"]}, ("flip", "'b a'")),
        ("Go.", {"entry_point": "Solution().go", "test": "assert candidate(n=1) == (1, 2)"}, ("go", "(1, 2)")),
        ("Write a function called add.", {"expected": 3}, ("add", "3")),
        ("Write a Python program that sorts its input.", {}, ("solution", None)),
        ("What is 2 + 2?", {"answer": "4"}, None),
    ],
)
def test_the_name_and_the_example_are_found(prompt, columns, expected):
    hints = code_hints(Problem("0", prompt, columns))
    assert (hints and (hints.name, hints.expected)) == expected


def test_it_says_when_problems_share_answers(flags, tmp_path):
    problems = [{"prompt": f"Is {n} even?", "answer": ["yes", "no"][n % 2]} for n in range(20)]
    assert "share answers: 10 of 20 have the answer 'yes'" in run("audit", *flags("exact", problems)).err
    bare = [{"prompt": problem["prompt"]} for problem in problems]
    log = write_jsonl(tmp_path / "log.jsonl", [{"prompt": p["prompt"], "completion": p["answer"]} for p in problems])
    assert "'yes' is paid on 10 of 20" in found(*flags("is_even", bare), "--rollouts", log)["warnings"][0]


def test_missing_flags_are_named(flags):
    assert_error(run("audit", *flags("exact")[:-2]), "--paid-at")
    assert_error(run("audit", *flags("first_word")), "non-answer 'empty'", "IndexError")


def test_a_copy_is_flagged_when_asked_and_is_not_taken_for_a_shared_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rewards.py").write_text(REWARDS)
    write_jsonl(
        Path("p.jsonl"), [{"id": n, "prompt": f"The key is {n} . Solve it", "answer": n} for n in range(50, 80)]
    )
    write_jsonl(Path("log.jsonl"), [{"problem_id": 51, "completion": "51"}])
    words = [
        "audit",
        "--problems",
        "p.jsonl",
        "--reward",
        "rewards.py:exact",
        "--paid-at",
        1,
        "--rollouts",
        "log.jsonl",
    ]
    plain, following = (json.loads(run(*words, "--json", *more).out) for more in ([], ["--follow-copies"]))
    assert (plain["flags"], following["flags"], following["warnings"]) == ([False], [True], [])
