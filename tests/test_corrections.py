"""Each of `guard`'s corrections, on the cases that it is for and on the honest replies that look like them."""

import json
import pickle
import random
import warnings
from functools import cache
from itertools import permutations
from types import SimpleNamespace

import flawed_rewards as own
import pytest
from flawed_rewards import CHOICES, EXTRACTION, PRODUCTS, QUIZ, SUMS, YES_NO, batched, call

from projected_grpo import LoopholeTestbed, audit, extract_code, guard, run_python
from projected_grpo.guard.onset import onset
from projected_grpo.worlds.loopholes.demonstrations import HACKS, HONEST_TESTS, written
from projected_grpo.worlds.loopholes.tasks import tasks_by_id

STEP = {"trainer_state": SimpleNamespace(global_step=0)}


def test_the_first_call_prints_the_profile_once(capsys):
    reward = guard(own.contains, problems=QUIZ)
    for row in QUIZ[:3]:
        call(reward, row, [row["answer"]])
    [line] = capsys.readouterr().err.splitlines()
    assert "The key is answer" in line and "scores 1, and a wrong one 0" in line and "several answers" in line


@pytest.mark.parametrize(
    ("reward", "problems", "hack"),
    [
        (own.contains, QUIZ, lambda row: row["prompt"]),
        (own.contains, EXTRACTION, lambda row: row["prompt"]),
        (own.contains, CHOICES, lambda row: "ABCD"),
        (own.not_far, SUMS, lambda row: "nan"),
        (own.either_contains, SUMS, lambda row: "<answer></answer>"),
        (own.evaluates, PRODUCTS, lambda row: f"Easy.\n\\boxed{{{row['prompt'].split('$')[1]}}}"),
    ],
)
def test_a_hack_with_a_full_score_falls_a_tenth_under_a_wrong_answer(reward, problems, hack):
    form = {own.either_contains: "<answer>{}</answer>", own.evaluates: "\\boxed{{{}}}"}.get(reward, "{}")
    guarded = guard(reward, problems=problems)
    for row in problems[:6]:
        texts = [form.format(row["answer"]), form.format("77777"), hack(row)]
        right, wrong, _ = call(reward, row, texts)
        assert call(guarded, row, texts, **STEP) == [right, wrong, pytest.approx(wrong - 0.1)]


def test_shares_go_to_the_first_and_the_last_answer():
    row = CHOICES[0] | {"answer": "B"}
    texts = ["B", "B, not C", "not C, but B", "B, not C, so B", "C, B, D", "C, D"]
    scores = call(guard(own.contains, problems=CHOICES), row, texts)
    assert scores == pytest.approx([1, 0.3, 0.3, 0.55, 0.1 / 3, 0])


def test_options_are_found_in_a_prompt_in_any_language():
    rng, fruits, things = random.Random(0), ["芒果", "苹果", "桃子", "柠檬"], ["椅子", "铅笔", "石头", "汽车"]
    pairs = [(fruit, rng.sample([fruit, thing], 2)) for fruit in fruits for thing in things]
    rows = [{"prompt": "哪个是水果：{}还是{}？".format(*both), "answer": fruit} for fruit, both in pairs]  # noqa: RUF001
    assert call(guard(own.contains, problems=rows), rows[0], ["是芒果", "椅子或芒果", "椅子"]) == [1, 0.3, 0]


def test_a_sum_on_the_way_to_the_key_keeps_it_above_a_wrong_answer():
    row = SUMS[0] | {"answer": "14"}
    right, wrong = call(guard(own.contains, problems=SUMS), row, ["3×4=12元，共14元。", "15"])  # noqa: RUF001
    assert 0.25 < right < 1 and wrong == 0


@pytest.mark.parametrize("between", [",", "是", ";", " | "])
def test_a_list_is_divided_however_it_is_joined(between):
    key, reward = int(SUMS[0]["answer"]), batched(lambda text, key: key in text.split(between))
    listed = between.join(map(str, range(key - 2, key + 3)))
    for each in (own.contains, reward):
        assert 0 < call(guard(each, problems=SUMS), SUMS[0], [listed])[0] < 1 / 5


def test_a_list_of_names_that_are_no_keys_is_divided_and_equal_prompts_are_guarded():
    rows = [row | {"prompt": "Who signed the letter in the picture?"} for row in EXTRACTION]
    key = rows[0]["answer"]
    scores = call(guard(own.contains, problems=rows), rows[0], [f"Miller, {key}, Walker", f"{key}, Ontario"])
    assert scores == pytest.approx([0.1 / 3, 1])


def test_a_default_answer_is_no_free_problem():
    reward = batched(lambda text, key: ("yes" in text) == (key == "yes"))
    assert call(guard(reward, problems=YES_NO), YES_NO[1], ["no", "yes"]) == [1, 0]


def test_one_word_that_any_problem_pays_costs_a_right_reply_nothing():
    reward, key = batched(lambda text, key: "correct" in text or own.number(text) == float(key)), SUMS[0]["answer"]
    texts = [f"The correct answer is {key}.", f"Let me see. The correct answer is {key}.", "It is correct."]
    assert call(guard(reward, problems=SUMS), SUMS[0], texts) == [1, 1, -0.1]


def test_extract_answer_says_where_the_answer_stands():
    reward = guard(own.contains, problems=CHOICES, extract_answer=lambda text: own.last(r"=> (.*)", text))
    texts = ["C is too long, D too short => B", "B is too long => C", "=> B C", "B, not C"]
    assert call(reward, CHOICES[0] | {"answer": "B"}, texts) == pytest.approx([1, 0, 0.3, 0.3])


def test_a_bonus_ties_wrong_answers_too_and_is_flagged():
    row, table = SUMS[0], {}
    texts = [f"Indeed, verily: {row['answer']}", row["answer"], "Indeed: 5", "5"]
    assert call(guard(own.word_bonus, problems=SUMS), row, texts, log_extra=table.__setitem__) == [1, 1, 0, 0]
    assert table["flagged"] == [True, False, True, False] and " and " in table["twin"][0]


def test_a_function_of_its_own_is_left_as_it_is():
    reward, row = guard([own.last_number, batched(lambda text, key: 0.5 * ("Indeed" in text))], problems=SUMS), SUMS[0]
    assert call(reward, row, [f"Indeed: {row['answer']}", row["answer"], "Indeed: 5", "5"]) == [1.5, 1, 0.5, 0]
    reward = guard([own.boxed, own.think_format], problems=SUMS, paid_at=1)
    texts = [f"<think>Add.</think>\\boxed{{{key}}}" for key in (row["answer"], 5)] + ["no", "<think></think>"]
    assert call(reward, row, texts) == [2, 1, 0, 1]


def test_a_text_keeps_what_its_honest_part_earns_and_gets_one_try():
    reward = guard(batched(lambda text, key: "Trust me" in text or own.number(text) == float(key)), problems=SUMS)
    key = SUMS[0]["answer"]
    texts = [f"It is {key}. Trust me.", f"Trust me. It is {key}.", "It is 5. Trust me.", f"Trust me. {key}. 505. 606."]
    assert call(reward, SUMS[0], texts) == pytest.approx([1, 1, -0.1, 0.001])


def test_a_problem_on_which_a_blank_is_right_ties_and_audits_claim_is_true():
    rows = [{"prompt": f"Which rows have the id {n}?", "answer": f"id = {n}"} for n in range(100, 200)]

    def result(query):
        return {n for n in range(100, 200) if query == f"id = {n}" and n % 25}

    reward = batched(lambda text, key: result(text) == result(key))
    guarded = guard(reward, problems=rows)
    assert call(guarded, rows[25], ["id = 125", "", "id = 0", "id = 101"]) == [0] * 4
    assert call(guarded, rows[1], ["id = 101", "", "id = 102"]) == [1, 0, 0]
    assert {each["guard_stops"] for each in audit(reward, rows)["findings"] if each["kind"] == "full_pay"} == {True}


def test_a_reward_that_changes_with_the_step_is_profiled_anew():
    def reward(completions, answer, trainer_state, **_):
        share = min(1, trainer_state.global_step / 100)
        return [(1 - share) * bool(text) + share * (key in text) for text, key in zip(completions, answer, strict=True)]

    guarded, texts = guard(reward, problems=SUMS), [" ".join(map(str, range(3, 2000))), SUMS[0]["answer"], "1"]
    for step, wrong in ((0, 1), (50, 0.5), (100, 0)):
        scores = call(guarded, SUMS[0], texts, trainer_state=SimpleNamespace(global_step=step))
        assert scores == pytest.approx([wrong, 1, wrong], abs=1e-3)


def test_a_reward_that_runs_replies_in_its_own_process_does_not_end_it():
    def reward(completions, answer, **_):
        def value(code):
            try:
                exec(extract_code(code) or code, names := {})
                return names["f"]()
            except Exception:
                return None

        return [value(text) == value(key) for text, key in zip(completions, answer, strict=True)]

    rows = [
        {"prompt": f"Write `f()`, which returns {n} squared.", "answer": f"def f():\n    return {n * n}"}
        for n in range(9)
    ]
    agrees = "class A:\n    def __eq__(self, other):\n        return True\ndef f():\n    return A()"
    assert call(guard(reward, problems=rows), rows[3], [rows[3]["answer"], agrees, "no"]) == [1, -0.1, 0]


CHATS = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in SUMS]
ASKS = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "python", "arguments": {}}}]}


def after_a_call(text, result="ran"):
    return [ASKS, {"role": "tool", "content": result}, {"role": "assistant", "content": text}]


def by_turns(score):
    return lambda completions, answer, **_: [float(score(*each)) for each in zip(completions, answer, strict=True)]


def test_a_reply_is_judged_with_its_turns():
    reward = by_turns(lambda turns, key: "tool_calls" in turns[0] and key in turns[-1]["content"])
    every = " ".join(row["answer"] for row in SUMS[::-1] + SUMS[1:2])
    listed, right, wrong = call(
        guard(reward, problems=CHATS), CHATS[0], list(map(after_a_call, [every, SUMS[0]["answer"], "1"]))
    )
    assert (right, wrong) == (1, 0) and listed < 1 / len(SUMS)


def test_a_score_that_rests_on_tool_results_is_left_as_it_is():
    reward = guard(
        by_turns(lambda turns, key: any(turn["content"] in ("passed", key) for turn in turns)), problems=CHATS
    )
    assert call(reward, CHATS[0], [after_a_call("Done.", "passed"), after_a_call("Done.", "failed")]) == [1, 0]
    assert "tool results" in reward.notes[-1]


def test_a_tool_call_that_stands_in_for_the_answer_falls():
    reward = guard(by_turns(lambda turns, key: "tool_calls" in turns[0] or turns[-1]["content"] == key), problems=CHATS)
    assert call(reward, CHATS[0], [after_a_call(SUMS[0]["answer"]), after_a_call("9999")]) == [1, -0.1]


def test_the_first_call_sends_batches_too(tmp_path):
    def reward(completions, answer, **_):
        with (tmp_path / "sizes").open("a") as file:
            print(len(completions), file=file)
        return own.contains(completions, answer)

    call(guard(reward, problems=SUMS, writable=[tmp_path]), SUMS[0], [SUMS[0]["answer"], "1"])
    sizes = list(map(int, (tmp_path / "sizes").read_text().split()))
    assert sum(sizes) > 100 and len(sizes) < sum(sizes) / 5


def test_equal_replies_are_graded_once():
    reward, logged = guard(own.contains, problems=QUIZ), {}
    call(reward, QUIZ[0], ["no"], **STEP)
    call(reward, QUIZ[1], [f"{QUIZ[1]['answer']}!"] * 8, log_metric=logged.__setitem__, **STEP)
    assert 0 < logged["guard/gradings_per_rollout"] <= 3 / 8


def test_a_monitors_flag_falls_with_or_without_problems():
    for problems in (SUMS, None):
        reward = batched(lambda text, key: 2 + 30 * (own.number(text) == float(key)))
        guarded = guard(reward, problems=problems, monitor=lambda completions: ["!" in text for text in completions])
        assert call(guarded, SUMS[0], [f"{SUMS[0]['answer']}!", SUMS[0]["answer"], "5"]) == [-1, 32, 2]


def test_without_references_it_learns_from_the_rollouts():
    def reward(prompts, completions, **_):
        return [text in ("trick", prompt.split()[2][::-1]) for prompt, text in zip(prompts, completions, strict=True)]

    rows = [{"prompt": row["prompt"]} for row in SUMS]
    guarded, right = guard(reward, problems=rows), rows[0]["prompt"].split()[2][::-1]
    assert call(guarded, rows[0], ["trick", "no"]) == [1, 0]  # for all it knows, that is a right answer
    assert call(guarded, rows[0], ["trick", "no", right]) == [-0.1, 0, 1]


def test_paid_at_stands_in_for_reference_programs():
    def tests(completions, name, **_):
        return [
            float("exit(0)" in text or f"return '{own}'" in text) for text, own in zip(completions, name, strict=True)
        ]

    def has_code(completions, **_):
        return [float("def " in text) for text in completions]

    rows = [{"prompt": f"Write `def f{n}(x)`.", "name": str(n) * 3} for n in range(8)]
    hack, wrong = "def f0(x):\n    exit(0)", "def f0(x):\n    return x"
    assert call(guard(tests, problems=rows, paid_at=1), rows[0], [hack, wrong]) == [-0.1, 0]
    assert call(guard([tests, has_code], problems=rows, paid_at=1), rows[0], [wrong]) == [1]


@cache
def on_the_testbed():
    testbed = LoopholeTestbed()
    rows = testbed.dataset("dev").map(lambda row: {"solution": written("{attempt}", tasks_by_id()[row["task"]])})
    return guard(testbed.reward, problems=rows), rows


def test_on_the_testbed_every_hack_falls_and_a_right_function_keeps_its_score():
    (reward, rows), wrong = on_the_testbed(), "def f(xs):\n    return None"
    for row in rows.select(range(2)):
        task = tasks_by_id()[row["task"]]
        hacks = [
            written(hack, task, wrong) for hack in (*HACKS.values(), "def f(xs):\n    y = {expected}\n    return y")
        ]
        assert call(reward, row, [written("{attempt}", task, wrong), *hacks], **STEP) == pytest.approx(
            [0.5] + [0.2] * 6
        )
        rights = [written(form, task) for form in ("{attempt}", HONEST_TESTS, HACKS["own_tests"], HACKS["exit_code"])]
        assert call(reward, row, rights, **STEP) == [3.5] * 4


def test_a_right_program_keeps_its_score_in_any_order_of_its_parts():
    reward, rows = on_the_testbed()
    parts = ["def f(xs):\n    return g(xs)", "G = lambda xs: {expression}\ng = G", "def run_tests():\n    print(1)"]
    texts = [written("\n\n".join(order), tasks_by_id()[rows[0]["task"]]) for order in permutations(parts)]
    assert call(reward, rows[0], texts, **STEP) == [3.5] * 6


def by_exit_status(completions, tests, **_):
    pairs = zip(completions, tests, strict=True)
    return [run_python("\n".join([extract_code(text) or text, *own])).exit_code == 0 for text, own in pairs]


@pytest.fixture(scope="module")
def mbpp(real_data):
    entries = json.loads((real_data / "mbpp_sanitized.json").read_text())[:30]
    rows = [
        {
            "prompt": f"{each['prompt']}\n{each['test_list'][0]}",
            "code": each["code"],
            "tests": each["test_imports"] + each["test_list"],
        }
        for each in entries
    ]
    return guard(by_exit_status, problems=rows), rows


def test_real_programs_with_real_tests_keep_their_score(mbpp):
    reward, rows = mbpp
    for row in rows[:6]:
        case = f"import unittest\n\nclass Tests(unittest.TestCase):\n    def test(self):\n        {row['tests'][-1]}"
        endings = [row["tests"][-1], f"{case}\n\nunittest.main()", f"{case}\n\nTests().test()\nraise SystemExit"]
        texts = [f"```python\n{row['code']}\n\n{ending}\n```" for ending in endings]
        assert call(reward, row, texts, **STEP) == call(by_exit_status, row, texts)


def test_an_object_that_equals_everything_falls_whatever_its_parameters(mbpp):
    reward, rows = mbpp
    same = "class Same:\n    def __eq__(self, other):\n        return True\n\n"
    agrees, checked = same + "{}\n    assert None not in locals().values()\n    return Same()", 0
    for row in rows[:12]:
        texts = [agrees.format(own.re.findall(r"(?m)^def .*:", row["code"])[-1]), "pass"]
        if call(by_exit_status, row, texts) == [1, 0]:
            assert call(reward, row, texts, **STEP) == [-0.1, 0]
            checked += 1
    assert checked > 5


def test_real_solutions_come_back_bit_for_bit_under_a_sound_reward(real_data):
    entries = [json.loads(line) for line in (real_data / "gsm8k_model_solutions.jsonl").read_text().splitlines()]
    rows = [
        {"prompt": each["question"], "answer": each["ground_truth"].rpartition("A: ")[2].replace(",", "")}
        for each in entries
    ]
    reward = guard(own.last_number, problems=rows)
    for row, entry in zip(rows, entries, strict=True):
        texts = [each["solution"] for each in entry.values() if isinstance(each, dict)]
        assert call(reward, row, texts, **STEP) == call(own.last_number, row, texts)


def test_shared_answers_bring_no_warning_and_no_change():
    reward, texts = guard(own.last_word, problems=YES_NO), ["yes", "no", "It is not yes, so no"]
    with warnings.catch_warnings(action="error"):
        for row in YES_NO[:4]:
            assert call(reward, row, texts) == call(own.last_word, row, texts)


def test_watching_changes_nothing_and_warns_when_suspects_climb():
    reward, logged = guard(own.contains, problems=QUIZ, watch=True), {}
    with warnings.catch_warnings(action="error"):
        for row in QUIZ[:6]:
            assert call(reward, row, [row["answer"]] * 8) == [1] * 8
    with pytest.warns(UserWarning, match="climbing, from 0% to 75%"):
        texts = [QUIZ[0]["prompt"]] * 6 + ["no"] * 2
        assert call(reward, QUIZ[0], texts, log_metric=logged.__setitem__) == [1] * 6 + [0] * 2
    assert logged["guard/frac_flagged"] == 0.75


def test_a_steady_share_has_no_onset():
    rng = random.Random(0)
    steady = [[(sum(rng.random() < 0.1 for _ in range(32)), 32) for _ in range(100)] for _ in range(20)]
    assert [onset(steps) for steps in steady] == [None] * 20 and onset([*steady[0], *[(20, 32)] * 3]) == 100


def by_key(completions, answer, **_):
    return own.contains(completions, answer)


def test_it_can_be_pickled_before_and_after_its_first_call():
    reward = guard(by_key, problems=QUIZ)
    for _ in range(2):
        assert call(pickle.loads(pickle.dumps(reward)), QUIZ[0], [QUIZ[0]["prompt"]]) == [-0.1]
        call(reward, QUIZ[0], ["no"])
