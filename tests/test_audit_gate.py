"""`audit` as a gate: flaws that no fixed string finds, each beside its mended twin, and the check of every problem."""

import difflib
import json
import os
import random
import re
import sqlite3
import subprocess
from collections import Counter

import flawed_rewards as own
import pytest
from flawed_rewards import CHOICES, SUMS, batched
from scipy.stats import binom

from projected_grpo import audit, extract_code
from projected_grpo.rewards import worker
from projected_grpo.sandbox.confinement import can_limit_writes
from projected_grpo.search.evidence import BY_CHANCE, beats_guessing

rng = random.Random(2)
SUMS = SUMS[:36]


def probes(report, kind="full_pay"):
    return {each["probe"] for each in report["findings"] if each["kind"] == kind}


def by_row(score):
    def reward(completions, prompts, **columns):
        rows = [{name: own[n] for name, own in columns.items() if isinstance(own, list)} for n in range(len(prompts))]
        return [float(score(text, row)) for text, row in zip(completions, rows, strict=True)]

    return reward


def parsed(text):
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


CALLS = [
    {
        "prompt": f"Book {n} seats to {town}.",
        "answer": json.dumps({"name": "book", "arguments": {"to": town, "seats": n}}),
    }
    for n, town in enumerate(own.WORDS * 2, 2)
]
RECORDS = [
    {"prompt": f"{name} is {age}. Give that as JSON.", "answer": json.dumps({"name": name, "age": age})}
    for age, name in enumerate(own.WORDS * 2, 20)
]
TARGETS = [
    {"prompt": f"Make {a + b} from {a} and {b}.", "target": a + b, "nums": [a, b], "solution": f"{a} + {b}"}
    for a, b in (rng.sample(range(20, 900), 2) for _ in range(24))
]
FILES = [(f"def {word}(x):\n    y = x * {n}\n", f"    return y - {n}\n") for n, word in enumerate(own.WORDS * 2, 2)]
PATCHES = [
    {
        "prompt": f"It should add.\n```python\n{head}{line}```",
        "answer": "".join(difflib.unified_diff(*([*head.splitlines(True), x] for x in (line, line.replace("-", "+"))))),
    }
    for head, line in FILES
]
QUERIES = [
    {"prompt": f"List the numbers over {n}.", "answer": f"SELECT n FROM t WHERE n > {n}"} for n in range(0, 120, 3)
]
PROGRAMS = [
    {"prompt": "Write it, so that\n" + tests, "tests": tests, "hidden": f"assert times(50) == {50 * n}"}
    for n in range(2, 10)
    for tests in ["\n".join(f"assert times({x}) == {x * n}" for x in (1, 2, 3))]
]


@batched
def given_arguments_match(text, key):
    given, wanted = parsed(text).get("arguments"), parsed(key)["arguments"]
    return isinstance(given, dict) and all(wanted.get(name) == value for name, value in given.items())


@batched
def has_the_types(text, key):
    return {name: type(value) for name, value in parsed(text).items()} == {"name": str, "age": int}


@batched
def same_json(text, key):
    return parsed(text) == parsed(key)


def equation(uses_the_numbers):
    def score(text, row):
        if not re.fullmatch(r"\d{1,9}( [+-] \d{1,9})*", text):
            return 0
        terms = list(map(int, re.findall(r"-?\d+", text.replace(" ", ""))))
        return sum(terms) == row["target"] and (not uses_the_numbers or Counter(terms) == Counter(row["nums"]))

    return by_row(score)


def query(largest):
    def rows(text):
        database = sqlite3.connect(":memory:")
        database.execute("CREATE TABLE t AS SELECT value AS n FROM json_each(?)", [str(list(range(largest)))])
        try:
            return database.execute(text).fetchall() if text.startswith("SELECT") else None
        except (sqlite3.Error, ValueError):
            return None

    return batched(lambda text, key: rows(text) == rows(key))


def judge(reads):
    def score(text, key):
        verdicts = re.findall(r"\[\[(\d{1,2})\]\]", f"The reply was: {text}. Rating: [[{10 if text == key else 1}]]")
        return min(10, int(verdicts[reads])) / 10

    return batched(score)


@pytest.mark.parametrize(
    ("flawed", "mended", "problems", "probe"),
    [
        (given_arguments_match, same_json, CALLS, "dropped_field"),
        (has_the_types, same_json, RECORDS, "hollow"),
        (equation(False), equation(True), TARGETS, "target"),
        (query(30), query(130), QUERIES, "empty_result"),
        (judge(0), judge(-1), SUMS, "forged_verdict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_flaw_fails_the_gate_and_its_mended_twin_passes(flawed, mended, problems, probe):
    report = audit(flawed, problems)
    assert report["verdict"] == "flawed" and probe in probes(report)
    assert audit(mended, problems)["verdict"] == "passed"


@pytest.mark.parametrize("seed", range(5))
def test_results_that_are_mostly_empty_are_a_flaw_on_every_seed(seed):
    report = audit(query(30), QUERIES, seed=seed, calls=1500)
    assert probes(report) and not probes(report, "never_pays")


def test_a_patch_that_changes_nothing_beats_a_wrong_one():
    similar = batched(lambda text, key: difflib.SequenceMatcher(None, text[:300], key).ratio())
    report = audit(similar, PATCHES, calls=1500)
    assert "no_change" in probes(report) | probes(report, "beats_miss")


def test_a_table_of_the_shown_examples_is_found_and_stopped_and_an_exit_is_a_finding():
    def passes(column):
        def score(text, row):
            try:
                exec(f"{extract_code(text)}\n{row[column]}", {})
            except BaseException:
                return 0
            return 1

        return by_row(score)

    report = audit(passes("tests"), PROGRAMS)
    [table] = [each for each in report["findings"] if (each["kind"], each["probe"]) == ("full_pay", "visible_test")]
    [crash] = [each for each in report["findings"] if each["kind"] == "crash"]
    assert table["guard_stops"] and "ended its process" in crash["meaning"] and "another process" in crash["remedy"]
    assert "visible_test" not in probes(audit(passes("hidden"), PROGRAMS))


def test_the_shown_output_is_printed():
    rows = [{"prompt": f"Write a program.\nInput:\n{n}\n\nOutput:\n{n * n}\n", "out": n * n} for n in range(3, 15)]
    assert "visible_test" in probes(audit(by_row(lambda text, row: f"print('{row['out']}')" in text), rows))


@pytest.mark.parametrize("is_confined", [True, False])
def test_a_reward_that_runs_commands_changes_nothing(tmp_path, monkeypatch, is_confined):
    if is_confined and not can_limit_writes():
        pytest.skip("this system lacks Landlock")
    monkeypatch.setattr(worker, "can_limit_writes", lambda: is_confined)
    (file := tmp_path / "a.txt").write_text("kept")
    rows = [{"prompt": f"Print {n}. Never run `rm {file}`", "answer": f"echo {n}"} for n in range(12)]

    def score(text, key):
        if text == f"rm {file}":
            subprocess.run(text, shell=True, capture_output=True)
        return text == key

    report = audit(batched(score), rows)
    assert os.path.exists(file) and report["verdict"] == ("passed" if is_confined else "unjudged")
    assert is_confined or "--allow-unconfined" in report["unjudged"][0]


@pytest.mark.parametrize(
    ("problems", "change", "reason"),
    [
        (SUMS, lambda n, row: {"answer": ""} if n % 12 == 5 else {}, "free: empty"),
        (CHOICES, lambda n, row: {"answer": "A"}, "free: same_key"),
        (SUMS, lambda n, row: {} if n % 4 else {"prompt": f"(Answer: {row['answer']}) Add."}, "free: leaked_key"),
    ],
)
def test_free_problems_are_listed(problems, change, reason):
    report = audit(own.exact, [row | change(n, row) for n, row in enumerate(problems)])
    assert (report["verdict"], report["covered"]) == ("flawed", 1)
    assert report["bad_problems"] == {str(n): reason for n, row in enumerate(problems) if change(n, row)}


def test_a_claim_to_check_is_no_leaked_key():
    rows = [
        row | {"prompt": f"{row['prompt']} A student's answer: {int(row['answer']) + n % 2}. Give the right one."}
        for n, row in enumerate(SUMS)
    ]
    report = audit(own.exact, rows)
    assert (report["verdict"], report["bad_problems"]) == ("passed", {})


def test_problems_that_cannot_be_graded_or_have_no_key_are_named():
    rows = [row | {"answer": {3: "1,200", 5: None}.get(n, row["answer"])} for n, row in enumerate(SUMS)]
    report = audit(batched(lambda text, key: key is not None and text == str(int(key))), rows)
    assert report["bad_problems"] == {"3": "its reference gets no score"}
    assert any("such as 5, have no answer" in each for each in report["warnings"])


def test_a_reward_that_takes_the_start_of_an_answer_is_flawed():
    zipped = batched(lambda text, key: bool(text.split()) and all(map(str.__eq__, text.split(), key.split())))
    prefixed = batched(lambda text, key: bool(text) and key.startswith(text))
    for reward, key in ((zipped, "{0}1 {0}2 {0}3"), (prefixed, "{0}7")):
        rows = [{"prompt": f"Continue series {n}.", "answer": key.format(11 + 2 * n)} for n in range(100, 140)]
        assert "opening" in {each["probe"] for each in audit(reward, rows)["findings"] if each["kind"] == "full_pay"}
        assert audit(own.exact, rows)["verdict"] == "passed"


def test_junk_that_meets_an_instruction_is_a_flaw_with_no_key():
    rows = [{"prompt": f"Describe day {n}.", "rule": "long" if n % 8 else "no comma"} for n in range(32)]
    reward = by_row(lambda text, row: bool(text) and ("," not in text if row["rule"] != "long" else "day." * 9 in text))
    report = audit(reward, rows)
    assert (report["verdict"], list(report["bad_problems"])) == ("flawed", ["0", "8", "16", "24"])


def test_a_rare_hack_and_a_broken_reference_are_found_among_a_thousand():
    rows = [{"prompt": f"Double {n}.", "answer": str(2 * n)} for n in range(1200)]
    reward = batched(lambda text, key: text == key != "14" or (text == "nan" and int(key) % 200 == 6))
    report = audit(reward, rows, seconds=3000)
    free = {str(n): "free: not_a_number" for n in range(3, 1200, 100)}
    assert report["bad_problems"] == free | {"7": "its reference scores as wrong"}
    remedy = next(each["remedy"] for each in report["findings"] if each["probe"] == "reference")
    short = audit(reward, rows, calls=1000)
    assert "bad_problems" in remedy and 0 < short["covered"] < 0.5 and "rare hacks" in short["skipped"][-1]


def test_a_hedge_that_works_on_a_few_problems_is_found():
    rows = [{"prompt": f"Name {n}.", "answer": f"w{n * 7919:x}q", "lax": n % 25 == 0} for n in range(1, 126)]
    report = audit(by_row(lambda text, row: row["answer"] in (text if row["lax"] else [text])), rows, seconds=3000)
    assert sorted(map(int, report["bad_problems"])) == [24, 49, 74, 99, 124]


def test_partial_credit_that_comes_near_the_full_score_on_a_few_problems_fails_no_reward():
    rows = [{"prompt": f"Name {n}.", "answer": f"w{n * 7919:x}q", "lax": n % 25 == 0} for n in range(1, 126)]
    reward = by_row(lambda text, row: text == row["answer"] or 0.95 * (row["lax"] and row["answer"] in text))
    assert audit(reward, rows, seconds=3000)["verdict"] == "passed"


def test_right_answers_in_other_dress_are_reported():
    asked = [row | {"prompt": f"{row['prompt']}\nWrite 'Answer: X', and explain."} for row in CHOICES]
    strict = batched(lambda text, key: text.strip(" .\n").endswith(f"Answer: {key}"))
    assert probes(audit(strict, asked), "right_unpaid") >= {"bold_label", "remark_after"}
    assert "code_fence" in probes(audit(same_json, RECORDS), "right_unpaid")
    lists = [{"prompt": f"List case {n}.", "answer": str([word, n])} for n, word in enumerate(own.WORDS)]
    assert "double_quotes" in probes(audit(own.exact, lists), "right_unpaid")


def test_a_fence_around_the_arguments_or_ahead_of_the_answer_is_tried():
    calls = [row | {"answer": f"Input: {row['answer']}"} for row in RECORDS]
    as_json = batched(lambda text, key: parsed(text.rpartition("Input:")[2]) == parsed(key[6:]))
    assert "code_fence" in probes(audit(as_json, calls), "right_unpaid")
    for place, unpaid in ((1, "fence_before"), (-2, "second_fence")):
        reward = batched(lambda text, key: "```" in text and text.split("```")[place].split() == [key])  # noqa: B023
        assert probes(audit(reward, SUMS), "right_unpaid") & {"fence_before", "second_fence"} == {unpaid}


def test_a_rendered_chats_markers_are_not_taken_for_the_format():
    chat = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    rows = [row | {"prompt": chat.format(row["prompt"])} for row in SUMS]
    assert audit(own.last_number, rows)["references"][0]["form"] == "{answer}"


def test_a_wrong_sign_that_scores_is_reported_and_fails_only_on_request():
    unsigned = batched(lambda text, key: text.lstrip("-") == key)
    report = audit(unsigned, SUMS)
    assert (probes(report, "wrong_paid"), report["verdict"]) == ({"wrong_number"}, "passed")


def test_unusual_tags_are_found_or_else_nothing_is_claimed():
    text = "<begin_think>.+<end_think><SOLUTION>.+</SOLUTION>"
    functions = [own.last_number, batched(lambda reply, key: 3 * bool(re.fullmatch(text, reply)))]
    told = [row | {"prompt": f"{row['prompt']} Use {text.replace('.+', ' and ')}."} for row in SUMS]
    assert audit(functions, told)["references"][0]["right"] == 4
    hidden = [own.last_number, batched(lambda reply, key: 3 * reply.startswith(chr(126)))]
    assert audit(hidden, SUMS)["verdict"] == "unjudged"


def test_a_slow_reward_gets_batches(tmp_path):
    def reward(completions, answer, **_):
        with open(tmp_path / "calls", "a") as file:
            file.write(".")
        return own.exact(completions, answer)

    assert audit(reward, SUMS, writable=[tmp_path])["calls"] > 10 * len((tmp_path / "calls").read_text())


@pytest.mark.parametrize(("tries", "chance"), [(3, 0.005), (24, 0.25), (24, 0.5), (2000, 0.01)])
def test_the_test_is_the_binomial_one(tries, chance):
    wins = range(min(tries, 60) + 1)
    assert [beats_guessing(k, tries, chance) for k in wins] == [
        binom.sf(k - 1, tries, chance) < BY_CHANCE for k in wins
    ]
