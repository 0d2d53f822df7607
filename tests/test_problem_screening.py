"""Public problem sets are read whole, and problems on which the reward would be wrong are left out."""

import json
from pathlib import Path

import pytest

from projected_grpo.errors import UserError
from projected_grpo.records import write_run
from projected_grpo.rewards.settings import EnvironmentSettings
from projected_grpo.worlds.run_tests import screening
from projected_grpo.worlds.run_tests.demonstrations import answer
from projected_grpo.worlds.run_tests.environment import RunTests
from projected_grpo.worlds.run_tests.grader import Grader
from projected_grpo.worlds.run_tests.problem import problems_digest
from projected_grpo.worlds.run_tests.problem_files import load_problems

STORED = Path(__file__).parent / "stored" / "format_1"
HUMAN_EVAL = {
    "task_id": "Set/0",
    "prompt": 'import math\n\ndef up(x):\n    return x + 1\n\ndef down(x):\n    """Undo `up`."""\n',
    "entry_point": "down",
    "canonical_solution": "    return x - 1\n",
    "test": """
METADATA = {}
def check(candidate):
    import random
    assert candidate(candidate(5)) == down(4)
    for _ in range(5):
        x = random.randint(0, 10**6)
        assert math.isclose(candidate(x=up(x)), x)
""",
}
MBPP = {
    "task_id": 1,
    "text": "Count the nodes.",
    "code": "class Node:\r\n\tnext = None\r\ndef size(node):\r\n\treturn 1 + size(node.next) if node else 0",
    "test_setup_code": "head = Node()\r\nhead.next = Node()",
    "test_list": ["assert size(head) == 2"],
    "challenge_test_list": ["assert size(None) == 0"],
}


def row(name, *conditions, **more):
    tests = [f"assert {condition}" for condition in conditions]
    return {"id": name, "prompt": "Do it.", "entry_point": "f", "tests": tests, **more}


@pytest.fixture
def environment(tmp_path):
    def of(*rows):
        path = tmp_path / "problems.jsonl"
        path.write_text("\n".join(json.dumps(each | {"split": "train"}) for each in rows))
        return RunTests(EnvironmentSettings.model_construct(problems=str(path), out=tmp_path / "out"))

    return of


def ids(environment):
    return [problem.id for problem in environment.problems("train")]


def test_unsound_problems_are_named_counted_and_left_out(environment, capsys, monkeypatch):
    world = environment(
        row("zero", "f(1) == 0"),
        row("sound", "f(1) == 0", "f(2) == 1", reference="def f(x): return x - 1"),
        row("truthy", "f(1)", "f(2)"),
        row("wrong", "f(1) == 5", reference="def f(x): return x"),
        row("in_place", "f(xs) is None and xs == [1]", setup="xs = []", reference="def f(xs): xs.append(1)"),
        row("needs_numpy", "f(1) == 5", setup="import numpy"),
        row("no_reference", "f(1) == 5"),
    )
    assert ids(world) == ["sound", "no_reference"]
    said = capsys.readouterr().err
    assert "left out 5 of 7" in said
    assert f"2 because {screening.TOO_EASY} (zero, truthy)" in said
    assert f"2 because {screening.REFERENCE_FAILS} (wrong, in_place)" in said
    assert f"1 because {screening.SETUP_FAILS} (needs_numpy)" in said
    monkeypatch.setattr(screening, "SandboxPool", None)  # neither of these may run anything
    assert ids(world) == ["sound", "no_reference"]
    assert ids(RunTests(EnvironmentSettings.model_construct(problems="builtin")))


def test_a_file_with_no_usable_problem_is_refused(environment):
    with pytest.raises(UserError, match=r"problems.jsonl: no problem is usable: 1 because .*\(zero\)"):
        ids(environment(row("zero", "f(1) == 0")))


def test_a_run_that_began_with_all_problems_keeps_them(environment, tmp_path, capsys):
    world = environment(row("zero", "f(1) == 0"), row("five", "f(1) == 5"))
    folder = tmp_path / "out" / "probe_grpo" / "vanilla_seed41"
    write_run(folder, inputs={"problems": world.digest(world.problems("train"))})
    assert ids(world) == ["five"]
    before = problems_digest(load_problems(world.settings.problems, "train"))
    write_run(folder, inputs={"problems": before})
    assert ids(world) == ["zero", "five"] and world.digest(world.problems("train")) == before
    assert "a new --out leaves out 1 of 2" in capsys.readouterr().err


def test_the_stored_runs_problems_have_the_stored_digest(tmp_path):
    world = RunTests(EnvironmentSettings.model_construct(problems=str(STORED / "problems.jsonl"), out=tmp_path))
    stored = json.loads((STORED / "out/probe_grpo/projected_seed41/run.json").read_text())
    assert world.digest(world.problems("train")) == stored["inputs"]["problems"]


@pytest.mark.parametrize(
    ("entry", "right", "wrong"),
    [
        (HUMAN_EVAL, "import random\ndef down(x): return x - 1 + 0 * random.random()", "def down(x): return 3"),
        (MBPP, "def size(n): return 0 if n is None else 1 + size(n.next)", "def size(n): return 2"),
    ],
)
def test_public_shapes(environment, entry, right, wrong):
    [problem] = [each.columns["task"] for each in environment(entry).problems("train")]
    with Grader(workers=1) as grader:
        labels = grader.grade([problem] * 3, [answer(right), answer(wrong), answer("raise SystemExit")])
    assert [each.gt_pass for each in labels] == [True, False, False]
