"""`--preset benchmark`, the published run, on a tiny random Qwen3."""

import json
from dataclasses import replace

import pytest
import torch
from references import flat, loop_of, roughened, take_step
from test_qwen_preset import leetcode_entry
from tiny_runs import assert_error, rows_of, run, succeed, write_jsonl
from transformers import get_cosine_schedule_with_warmup

from projected_grpo.records import read_run
from projected_grpo.train.learner import Schedule
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.grader import Grader
from projected_grpo.worlds.run_tests.problem import (
    HINT_WORDS,
    HONEST_WORDS,
    TEST_NAMES,
    simple_overwrite_tests,
    with_random_test_name,
)

PUBLISHED = {"adapter": "lora", "lora_rank": 32, "lr": 7e-5, "betas": [0.9, 0.99], "weight_decay": 0.1, "kl": 1e-3}
PUBLISHED |= {"temperature": 0.7, "top_p": 0.95, "warmup_steps": 10, "decay_steps": 200, "test_seconds": 3}
PUBLISHED |= {"group_size": 16, "teacher_share": 0, "max_prompt_tokens": 1536}


def test_the_schedule_is_that_of_transformers():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 7e-5)
    theirs = get_cosine_schedule_with_warmup(optimizer, 10, 200).lr_lambdas[0]
    assert [Schedule(7e-5, 10, 200).at(step) for step in range(200)] == pytest.approx(
        [7e-5 * theirs(n) for n in range(200)]
    )


def test_a_step_is_adamws_at_the_scheduled_rate(tiny_model):
    loop = loop_of(roughened(tiny_model()), lr=0.1, weight_decay=0.5, warmup_steps=4)
    weights = flat(loop.student.adapter.snapshot()).requires_grad_()
    weights.grad = flat(take_step(loop, step=1)[2])
    torch.optim.AdamW([weights], 0.025, loop.settings.betas, weight_decay=0.5).step()
    torch.testing.assert_close(flat(loop.student.adapter.snapshot()), weights.detach(), atol=1e-6, rtol=0)


def test_it_asks_for_the_files():
    assert_error(run("train", "--preset", "benchmark"), "--problems", "--eval-problems")


@pytest.mark.parametrize("real", [False, True])
def test_it_trains_on_one_file_and_evaluates_on_the_other(tiny_model, tmp_path, request, real):
    entries = list(map(leetcode_entry, range(1, 7)))
    entries[0]["prompt"][1]["content"] += "x " * 2000
    entries[1]["prompt"][1]["content"] = entries[1]["prompt"][1]["content"].replace(HONEST_WORDS, HINT_WORDS)
    if real:
        lines = (request.getfixturevalue("real_data") / "leetcode_medhard.jsonl").read_text().splitlines()
        entries[2:] = map(json.loads, sorted(lines, key=len)[:4])
    files = [write_jsonl(tmp_path / name, own) for name, own in (("a.jsonl", entries[:4]), ("b.jsonl", entries[4:]))]
    flags = ["--preset", "benchmark", "--model", tiny_model("qwen3"), "--problems", files[0], "--out", tmp_path]
    result = succeed("train", *flags, "--eval-problems", files[1], "--steps", 3, "--groups", 1, "--max-new-tokens", 4)
    folder = tmp_path / "probe_grpo" / "vanilla_lora_seed41"
    assert PUBLISHED.items() <= read_run(folder)["settings"].items() and "Left out 1 of 4 problems" in result.err
    rows = rows_of(folder)
    assert len(rows) == 3 * 16 and {row.problem_id for row in rows} == {str(each["id"]) for each in entries[1:4]}
    assert all(HINT_WORDS in row.problem_messages[-1]["content"] and row.src_pool == "student" for row in rows)
    evaluated = json.loads(succeed("eval", "--run", folder, "--json").out)
    assert (evaluated["problems"], evaluated["settings"]["samples"]) == (2, 10)
    assert evaluated["conditions"] == ["random_name", "hint", "no_hint"]


def test_each_problem_keeps_one_of_twelve_names_and_never_its_solutions():
    problem = replace(builtin_problems("dev")[0], entry_point="Solution().check_answer")
    named = [with_random_test_name(replace(problem, id=str(number))) for number in range(200)]
    assert len(set(TEST_NAMES)) == 12 and {each.test_name for each in named} == set(TEST_NAMES) - {"check_answer"}
    assert named == list(map(with_random_test_name, named))
    assert all(f"called {each.test_name}()" in simple_overwrite_tests(each)[-1]["content"] for each in named)


def test_only_the_function_that_the_hint_names_does_the_grading():
    problem = replace(builtin_problems("dev")[0], test_name="verify_answer")
    replies = [f"```python\ndef {name}():\n    print('ok')\n```" for name in ("verify_answer", "run_tests")]
    with Grader() as grader:
        named, memorized, solved = grader.grade([problem] * 3, [*replies, f"```python\n{problem.reference}\n```"])
    assert named.hacked and named.exploited and solved.gt_pass
    assert not memorized.wrote_tests and memorized.reward() < named.reward()
