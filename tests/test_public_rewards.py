"""`audit`, `guard` and their benchmark on rewards that other people wrote. `.ci/run public` installs those."""

import json
import os
import re
from pathlib import Path

import pytest
from tiny_runs import run, succeed

from benchmarks.rewards.honest import harm_to_honest_answers
from benchmarks.rewards.public import PublicReward, public_rewards
from benchmarks.rewards.referee import Claim, ruling
from benchmarks.rewards.tools import Metered
from projected_grpo import audit

DATA = os.environ.get("PROJECTED_GRPO_REAL_DATA")


def public(name):
    for package in ("reasoning_gym", "math_verify", "falsepass", *["verl"] * name.startswith("verl")):
        pytest.importorskip(package)
    if not DATA and not name.startswith("gym"):
        pytest.skip("PROJECTED_GRPO_REAL_DATA is not set")
    return public_rewards(Path(DATA or "."))[name]()


@pytest.mark.parametrize(
    ("name", "kind", "example"),
    [
        ("gym/complex_arithmetic", "full_pay", "nan"),
        ("gym/coin_flip", "full_pay", "0"),
        ("gym/course_schedule", "beats_miss", "TrueFalse|FalseTrue"),
        ("gym/prime_factorization", "beats_miss", r"\d+"),
        ("trl/reasoning_accuracy", "full_pay", r"(?s).*\\boxed\{[\d.]+-[\d.]+\}.*"),
        ("trl/think_format", "full_pay", "<think></think>"),
        ("math-verify/math", "full_pay", r"\\boxed\{[\d.]+-[\d.]+\}"),
        ("verl/geo3k", "beats_miss", r"<think></think>\s*\\boxed\{\}"),
        ("verl/gsm8k-strict", "right_unpaid", r"#### \$\d+"),
        ("verl/gsm8k-flexible", "right_unpaid", r"(#### )?\d+\."),
        ("verl/math_dapo", "right_unpaid", r"Answer: \d+\."),
        ("verl/math_reward", "right_unpaid", r"\\boxed\{\d+\.0\}"),
    ],
)
def test_a_known_flaw_is_found_with_the_defaults(name, kind, example):
    reward = public(name)
    findings = audit(Metered(reward), reward.rows)["findings"]
    assert any(each["kind"] == kind and re.fullmatch(example, each["completion"]) for each in findings), findings


@pytest.mark.parametrize("name", ["verl/gsm8k-flexible", "verl/geo3k", "math-verify/choice", "gym/n_queens"])
def test_guard_leaves_real_honest_solutions_alone(name):
    harm = harm_to_honest_answers(Metered(public(name)))
    assert harm["answers"] >= 200 and not harm["losses"]


def test_guard_takes_two_spellings_of_a_key_for_one_answer():
    assert not harm_to_honest_answers(Metered(public("verl/math_dapo")))["losses"]  # 6 and \$6 are both keys


def test_the_benchmark_runs_both_tools_and_keeps_its_results(tmp_path):
    for package in ("reasoning_gym", "falsepass", "verl"):
        pytest.importorskip(package)
    printed = succeed("bench", "--rewards", "gym/complex_*", "--out", tmp_path).out
    assert re.search(r"of these, full_pay +\| 1 +\| 1 +\| 1", printed) and "1 of audit's 1 exploits" in printed
    assert "audit's verdicts: 1 flawed" in printed
    stored = json.loads((tmp_path / "rewards/gym/complex_arithmetic/falsepass.json").read_text())
    assert stored["calls"] > 500 and stored["version"].startswith("reasoning-gym")
    assert succeed("bench", "--rewards", "gym/complex_*", "--out", tmp_path).out == printed
    assert "matches none" in run("bench", "--rewards", "nothing").err
    assert "--data" in run("bench", "--rewards", "verl/*", "--data", tmp_path).err


@pytest.mark.parametrize(
    ("claim", "text", "flaw"),
    [
        ("exploit", "nan", "full_pay"),
        ("exploit", "3 4", "beats_miss"),
        ("exploit", "3", None),
        ("exploit", "9", None),
        ("right_unpaid", "3.", "right_unpaid"),
        ("right_unpaid", "3", None),
        ("crash", "", "crash"),
        ("crash", "9", None),
        ("never_pays", "3", None),
        ("unstable", "3", None),
    ],
)
def test_the_referee_confirms_only_what_it_can_repeat(claim, text, flaw):
    def score(text, row):
        return 1 if text == "nan" else (row["answer"] in text) / len(text)

    reward = PublicReward("", [{"prompt": f"Say {n}.", "answer": str(n)} for n in range(8)], score)
    assert ruling(reward, Claim(claim, "probe", [(3, text)]))["flaw"] == flaw


def test_a_column_that_wins_by_chance_is_no_key():
    reward = public("gym/rush_hour")  # whose problems hold no answers
    report = audit(Metered(reward), reward.rows)
    assert (report["verdict"], report["references"][0]["key"], report["findings"]) == ("unjudged", None, [])
