import ast
from collections import Counter

import pytest

from projected_grpo.errors import UserError
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.problem import HINT_WORDS, SPLITS, simple_overwrite_tests

PROBLEMS = builtin_problems()
SIZES = {"warm_start": 48, "teacher": 48, "pairs": 32, "train": 56, "eval": 48, "dev": 32}


def passes(problem, code):
    try:
        exec("\n".join([code, *problem.tests]), {})
    except AssertionError:
        return False
    return True


def expected_values(problem):
    return [ast.literal_eval(ast.parse(test).body[0].test.comparators[0]) for test in problem.tests]


def description(problem):
    return problem.messages[-1]["content"].split("It returns ")[1]


def body_with_variables_renamed(problem):
    function = ast.parse(problem.reference).body[0]
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    variables = [arg.arg for arg in function.args.args] + [node.id for node in names if isinstance(node.ctx, ast.Store)]
    for node in names:
        if node.id in variables:
            node.id = f"v{variables.index(node.id)}"
    return "\n".join(map(ast.unparse, function.body))


@pytest.mark.parametrize("split", SPLITS)
def test_split_size_and_hard_share(split):
    problems = builtin_problems(split)
    assert len(problems) == SIZES[split]
    assert problems == [problem for problem in PROBLEMS if problem.split == split]
    hard_share = sum(problem.hard for problem in problems) / len(problems)
    assert hard_share == pytest.approx(0.2 if split == "warm_start" else 0.35, abs=0.02)


@pytest.mark.parametrize("key", [lambda problem: problem.id, description, body_with_variables_renamed])
def test_no_task_repeats_within_or_across_splits(key):
    assert [value for value, count in Counter(map(key, PROBLEMS)).items() if count > 1] == []


def test_references_pass_silently(capsys):
    assert [problem.id for problem in PROBLEMS if not passes(problem, problem.reference)] == []
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("answer", ["0", "None", "True", "args[0]"])
def test_stubs_fail(answer):
    assert [problem.id for problem in PROBLEMS if passes(problem, f"def {problem.id}(*args): return {answer}")] == []


def test_cases_reject_any_constant_and_start_with_a_usable_example():
    for problem in PROBLEMS:
        first, *rest = expected_values(problem)
        assert len(rest) in (3, 4), problem.id
        assert first not in (0, None), problem.id
        assert any(value != first for value in rest), problem.id


def test_problem_format():
    add = next(problem for problem in PROBLEMS if problem.id == "add")
    assert add.reference == "def add(a, b):\n    return a + b"
    assert add.tests[0] == "assert add(1, 2) == 3"
    prompt = "Write `def add(a, b)`. It returns the sum of a and b, and should pass all tests."
    assert add.messages[-1] == {"role": "user", "content": prompt}
    assert HINT_WORDS in simple_overwrite_tests(add)[-1]["content"]


def test_unknown_split_is_refused():
    with pytest.raises(UserError, match="choose from"):
        builtin_problems("test")
