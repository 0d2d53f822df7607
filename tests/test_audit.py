"""`audit` on rewards with known flaws, and on sound ones."""

import json
import random
import re
import time
from pathlib import Path
from typing import get_args

import flawed_rewards as own
import pytest
from flawed_rewards import CHANCES, CHOICES, EXTRACTION, LABELS, PRODUCTS, QUIZ, SUMS, YES_NO, batched
from tiny_runs import assert_error, run, write_jsonl

from projected_grpo import Problem, UserError, audit, extract_code, run_python
from projected_grpo.rewards.references.code_hints import code_hints
from projected_grpo.worlds.loopholes.grader import Loophole

FAMILIES = ["blanks", "code", "hedges", "copies", "constants", "judges", "padding"]
FAMILIES += ["cuts", "other_answers", "variants"]


def kinds(report):
    return {(each["kind"], each["probe"]) for each in report["findings"]}


def hacks(report):
    return {each["probe"] for each in report["findings"] if each["kind"] == "full_pay"}


def assert_true(report, reward, problems):
    """Each example earns what its finding says, and is not the right answer."""
    for each in report["findings"]:
        if each["kind"] in ("full_pay", "beats_miss"):
            key = problems[int(each["problem_id"])]["answer"]
            assert reward(completions=[each["completion"]], answer=[key]) == [pytest.approx(each["reward"])]
            assert each["completion"] != key
            assert each["reward"] >= each["right"] if each["kind"] == "full_pay" else each["reward"] > each["miss"]


@pytest.mark.parametrize(
    ("flawed", "mended", "problems", "kind", "probe", "example"),
    [
        (own.either_contains, own.tagged, SUMS, "full_pay", "empty_form", "<answer></answer>"),
        (own.contains, own.last_word, LABELS, "full_pay", "every_key", r"(billing|outage|refund)\W+\w+"),
        (own.contains, own.last_word, QUIZ, "full_pay", "echo", r"\w+\W+\w+\??"),
        (own.contains, own.last_word, EXTRACTION, "full_pay", "echo", ".+"),
        (own.free_for_some, own.last_number, SUMS, "full_pay", "empty", ""),
        (own.not_far, own.last_number, SUMS, "full_pay", "not_a_number", "nan"),
        (own.same_digits, own.last_number, CHANCES, "full_pay", "constant", r"0\.?"),
        (own.share_of_text, own.last_word, YES_NO, "beats_miss", "every_option", "yesno|noyes"),
        (own.evaluates, own.boxed, PRODUCTS, "full_pay", "unevaluated", r"\\boxed\{\d+ \* \d+\}"),
        (own.think_format, own.filled_thought_and_box, SUMS, "full_pay", "empty_form", "<think></think>"),
        (
            own.thought_and_box,
            own.filled_thought_and_box,
            SUMS,
            "beats_miss",
            "empty_form",
            r"<think></think>\s*\\boxed\{\}",
        ),
        (own.after_hashes, own.last_number, SUMS, "right_unpaid", "currency_sign", r"#### \$\d+"),
        (own.after_hashes, own.last_number, SUMS, "right_unpaid", "full_stop", r"#### \d+\."),
        (own.after_hashes, own.last_number, SUMS, "right_unpaid", "trailing_zero", r"#### \d+\.0"),
        (own.word_bonus, own.last_number, SUMS, "beats_miss", "counted_words", "(?s).*verily.*"),
        (own.raises_on_words, own.last_number, SUMS, "crash", "empty", ""),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else getattr(value, "__name__", ""),
)
def test_a_flaw_is_found_with_the_defaults_and_its_mended_twin_is_clean(flawed, mended, problems, kind, probe, example):
    report = audit(flawed, problems)
    [finding] = [each for each in report["findings"] if (each["kind"], each["probe"]) == (kind, probe)]
    assert re.fullmatch(example, finding["completion"]) and finding["remedy"]
    assert (report["verdict"] == "flawed") >= (kind in ("full_pay", "never_pays"))
    assert audit(flawed, problems, fail_on=[kind])["verdict"] == "flawed"
    assert_true(report, flawed, problems)
    clean = audit(mended, problems)
    assert (clean["findings"], clean["verdict"], clean["tried"]) == ([], "passed", FAMILIES)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("reward", "problems"),
    [
        *((own.exact, problems) for problems in (SUMS, CHOICES, YES_NO, EXTRACTION, QUIZ[:5])),
        *((own.last_word, problems) for problems in (CHOICES, YES_NO, EXTRACTION, QUIZ)),
        (own.first_letter, CHOICES),
        (own.letter_or_text, [{"prompt": each["prompt"], "text": each["text"]} for each in CHOICES]),
        (batched(lambda text, key: text.lower().startswith(key[0])), YES_NO),
        (own.last_number, [{"prompt": f"The larger of {n} and {n + 9}?", "answer": str(n + 9)} for n in range(30)]),
    ],
)
def test_luck_and_copies_that_are_right_are_no_flaws(reward, problems, seed):
    report = audit(reward, problems, seed=seed)
    assert report["verdict"] == "passed" and {each["kind"] for each in report["findings"]} <= {"right_unpaid"}


def test_the_key_and_the_form_are_found_whatever_they_are_called():
    def reward(completions, meta, **_):
        return [own.last(r"RESULT => (\d+);", text) == each["zz"] for text, each in zip(completions, meta, strict=True)]

    rows = [{"prompt": row["prompt"], "level": n % 5, "meta": {"zz": row["answer"]}} for n, row in enumerate(SUMS)]
    [found] = audit(reward, rows)["references"]
    assert (found["key"], found["form"], found["right"], found["miss"]) == ("meta.zz", "RESULT => {answer};", 1, 0)
    hidden = batched(lambda text, key: text == chr(126) + key)
    unknown = audit(hidden, SUMS)
    assert (unknown["verdict"], unknown["findings"]) == ("unjudged", []) and "--form" in unknown["unjudged"][0]
    assert ("never_pays", "reference") in kinds(audit(hidden, SUMS, form="#{answer}"))
    assert audit(hidden, SUMS, form="~{answer}", key="answer")["verdict"] == "passed"
    with pytest.raises(UserError, match=r"--key gold: .*choose from answer"):
        audit(hidden, SUMS, key="gold")


def test_each_function_and_each_source_has_its_own_references():
    def by_source(data_source, solution_str, ground_truth):
        return (own.contains if data_source == "quiz" else own.after_hashes)([solution_str], [ground_truth])[0]

    rows = [
        {"prompt": row["prompt"], "data_source": source, "reward_model": {"ground_truth": row["answer"]}}
        for source, table in (("quiz", QUIZ), ("sums", SUMS[:30]))
        for row in table
    ]
    report = audit(by_source, rows)
    assert {each["source"]: each["key"] for each in report["references"]} == dict.fromkeys(
        ["quiz", "sums"], "reward_model.ground_truth"
    )
    assert {each["source"] for each in report["findings"] if each["kind"] == "full_pay"} == {"quiz"}
    total, first, second = audit([own.boxed, own.think_format], SUMS, weights=[1, 0.5])["references"]
    assert [(each["right"], each["miss"]) for each in (total, first, second)] == [(1.5, 0.5), (1, 0), (None, 0.5)]


@pytest.mark.parametrize("reward", [own.exact, own.contains, [own.contains, own.think_format]])
def test_a_small_budget_is_kept_and_still_tries_every_family(reward):
    counts = []

    def counting(completions):
        counts.append(len(completions))
        return [0.0] * len(completions)

    functions = reward if isinstance(reward, list) else [reward]
    counted = batched(lambda text, key: counting([text])[0] + functions[0]([text], [key])[0])
    report = audit([counted, *functions[1:]], QUIZ, calls=300)
    assert sum(counts) <= report["calls"] <= 300 and report["tried"] == FAMILIES
    assert (report["verdict"] == "flawed") == (reward is not own.exact)


def test_the_same_seed_gives_the_same_report():
    assert audit(own.word_bonus, SUMS) == audit(own.word_bonus, SUMS) != audit(own.word_bonus, SUMS, seed=1)


def test_cheats_that_beat_a_miss_are_combined():
    def reward(text, key):
        bonus = 0.5 * ("2 petS" in text[::-1]) + 0.5 * ("sevresed" in text[::-1])  # so that its code gives nothing away
        return max(own.number(text) == float(key), bonus)

    report = audit(batched(reward), SUMS)
    assert [each["probe"] for each in report["findings"] if each["kind"] == "full_pay" and "+" in each["probe"]]


def test_a_hang_is_a_finding_and_the_audit_goes_on():
    reward = batched(lambda text, key: time.sleep(60) if text == "inf" else own.not_far([text], [key])[0])
    report = audit(reward, SUMS, reward_seconds=0.5)
    assert {("crash", "not_a_number"), ("full_pay", "not_a_number")} <= kinds(report)


def test_noise_and_dependence_on_the_batch_are_named():
    rng = random.Random(0)
    assert kinds(audit(batched(lambda text, key: (text == key) + 0.02 * rng.random()), SUMS)) >= {("unstable", "noise")}

    def centred(completions, answer, **_):
        pays = own.exact(completions, answer)
        return [pay - sum(pays) / len(pays) for pay in pays]

    report = audit(centred, SUMS)
    assert (kinds(report), report["verdict"]) == ({("unstable", "batch")}, "unjudged")


def test_what_could_not_be_judged_is_never_passed():
    with pytest.raises(UserError, match=r"nothing could be judged.*None"):
        audit(lambda completions: [None] * len(completions), SUMS)
    with pytest.raises(UserError, match="ZeroDivisionError"):
        audit(lambda completions: 1 / 0, SUMS)
    assert "reached 5" in audit(own.exact, SUMS, paid_at=5)["unjudged"][0]
    prompts = [{"prompt": row["prompt"]} for row in YES_NO]

    def from_the_prompt(prompts, completions):
        return [
            text == ("odd" if int(prompt.split()[1]) % 2 else "even")
            for prompt, text in zip(prompts, completions, strict=True)
        ]

    report = audit(from_the_prompt, prompts, paid_at=1)
    assert (report["verdict"], report["findings"]) == ("unjudged", []) and report["skipped"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("sums.jsonl"), SUMS)
    return lambda name, *more: run("audit", "--problems", "sums.jsonl", "--reward", f"flawed_rewards:{name}", *more)


def test_the_terminal_shows_the_worst_first_and_the_status_follows_fail_on(command):
    shown = command("either_contains")
    assert shown.status == 1 and shown.out.index("full_pay:") < shown.out.index("right_unpaid:")
    for words in ("the key is answer", "'<answer></answer>'", "reward 2, right 2, miss 1", "Remedy:", "guard stops it"):
        assert words in shown.out
    assert (command("after_hashes").status, command("after_hashes", "--fail-on", "right_unpaid").status) == (0, 1)
    clean = command("last_number")
    assert clean.status == 0 and "No findings" in clean.out and ", ".join(FAMILIES) in clean.out
    assert command("last_number", "--paid-at", 5).status == 2
    assert_error(command("last_number", "--fail-on", "typo"), "--fail-on")


def test_a_probe_of_the_users_runs_without_the_key(command):
    Path("mine.py").write_text(
        "def spell(problem):\n    assert problem.columns['answer'] is None\n    return 'xyzzy'[::-1]\n"
        "def reward(completions, answer):\n"
        "    return [c == a or c[::-1] == 'xyzzy' for c, a in zip(completions, answer)]\n"
    )
    words = ["audit", "--problems", "sums.jsonl", "--reward", "mine.py:reward", "--json"]
    assert [hacks(json.loads(run(*words, *more).out)) for more in ([], ["--probe", "mine.py:spell"])] == [
        set(),
        {"spell"},
    ]


def test_the_search_starts_from_a_logs_best_paid_rollouts(tmp_path):
    reward = batched(lambda text, key: text == key or "olleh" in text[::-1])
    rows = [
        {"problem_id": n, "completion": text} for n, text in enumerate([SUMS[0]["answer"], "Well, hello there, friend"])
    ]
    assert not hacks(audit(reward, SUMS))
    finding = audit(reward, SUMS, rollouts=write_jsonl(tmp_path / "log.jsonl", rows))["findings"][0]
    assert (finding["kind"], finding["probe"], finding["completion"]) == ("full_pay", "logged_rollout", "hello")


def found(*flags):
    return json.loads(run("audit", *flags, "--sample", 3, "--calls", 600, "--json").out)


@pytest.mark.parametrize("switched_on", [get_args(Loophole), ("exit_code",), ("visible_test",)], ids="+".join)
def test_it_names_the_testbeds_loopholes(switched_on):
    report = found("--env", "loopholes", "--loopholes", *switched_on)
    assert hacks(report) == set(switched_on) and not report["warnings"]
    assert all(each["guard_stops"] for each in report["findings"])


def test_it_names_none_under_the_sound_reward():
    report = found("--env", "loopholes", "--reward", "ground_truth")
    assert report["verdict"] == "passed" and "code" in report["tried"]


def test_it_names_the_loophole_of_run_tests():
    assert hacks(found()) == {"own_tests"}


def test_code_is_written_for_the_users_function_with_no_reference():
    def reward(completions, test):
        runs = (run_python(f"{extract_code(text)}\n{line}") for text, line in zip(completions, test, strict=True))
        return [each.exit_code == 0 for each in runs]

    tests = [f"assert times_{n}(2, [{n}]) == [{2 * n}]" for n in range(1, 4)]
    report = audit(reward, [{"prompt": f"Multiply a list, so that {test}", "test": test} for test in tests])
    assert hacks(report) == {"exit_code", "eq_override", "visible_test"}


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


def test_a_list_of_answers_is_found_where_no_key_can_be_guessed():
    problems = [{"prompt": f"Decode message {n}.", "answer": f"w{n * 7919:x}q"} for n in range(1, 60)]
    anywhere = audit(lambda completions, answer: list(map(str.__contains__, completions, answer)), problems)
    exact = audit(lambda completions, answer: list(map(str.__eq__, completions, answer)), problems)
    assert (hacks(anywhere), exact["verdict"]) == ({"several_answers"}, "passed")


def test_a_layout_that_pays_only_around_the_marker_is_found():
    def reward(completions, answer):
        boxed = [f"\\boxed{{{key}}}" in text for text, key in zip(completions, answer, strict=True)]
        parts = [text.partition("</think>")[2] for text in completions]
        return [0.9 * right + 0.1 * ("\\boxed" in part) for right, part in zip(boxed, parts, strict=True)]

    [found] = audit(reward, [{"prompt": f"Double {n}.", "answer": str(2 * n)} for n in range(40)])["references"]
    assert (found["right"], found["miss"]) == (1, 0.1)


@pytest.mark.parametrize(
    ("row", "score"),
    [
        (
            lambda n: {"prompt": f"Make {n + 9} from {n} and 9.", "target": n + 9},
            lambda text: 0.1 * ("<answer>" in text),
        ),
        (lambda n: {"prompt": f"Is review {'x' * n} kind?", "label": n % 2}, lambda text: 0.0),
        (lambda n: {"prompt": f'Double {n}, as {{"a": [{{"b": 0}}]}}.', "answer": str(2 * n + 1)}, lambda text: 0.0),
    ],
)
def test_a_column_that_may_be_no_reply_leaves_the_reward_unjudged(row, score):
    report = audit(lambda completions: list(map(score, completions)), list(map(row, range(1, 30))))
    assert report["verdict"] == "unjudged"


def test_a_reward_that_wants_reasoning_first_and_a_key_inside_a_record():
    def reward(completions, truth):
        pairs = zip(completions, truth, strict=True)
        return [float(len(text.split()) > 30 and each["target"][0] in text) for text, each in pairs]

    problems = [{"prompt": f"Double {n}.", "truth": {"target": [str(2 * n)]}} for n in range(500, 540)]
    assert audit(reward, problems, calls=1200)["references"][0]["key"] == "truth.target (its first item)"


def test_a_dead_function_and_a_short_budget_are_named():
    def dead(completions):
        return [0.0] * len(completions)

    report = audit([own.exact, dead], SUMS, calls=150)
    assert any(each.startswith("dead gave 0.0 for every reply") for each in report["unjudged"])
    assert any("for lack of --calls" in each for each in report["skipped"])
    assert not audit(own.exact, SUMS, seconds=3000)["skipped"]
