"""`guard` with its defaults: cheats fall to a miss, honest answers keep their pay, and blind spots are named."""

import json
import pickle
import random
import warnings
from functools import partial
from itertools import permutations

import flawed_rewards as own
import pytest
from flawed_rewards import CHOICES, EXTRACTION, LABELS, PRODUCTS, QUIZ, SUMS, YES_NO, batched
from hypothesis import given, settings
from hypothesis import strategies as st

from projected_grpo import LoopholeTestbed, extract_code, guard, run_python
from projected_grpo.guard.onset import onset
from projected_grpo.guard.twins.programs import function_and_rest
from projected_grpo.guard.twins.stated import states_the_key
from projected_grpo.rewards.problems import Answer, Problem
from projected_grpo.worlds.loopholes.demonstrations import HACKS, HONEST_TESTS, written
from projected_grpo.worlds.loopholes.tasks import tasks_by_id

seeded = partial(settings, derandomize=True, deadline=None, database=None)


def call(reward, row, texts, **more):
    columns = {name: [value] * len(texts) for name, value in row.items() if name != "prompt"}
    return reward(prompts=[row["prompt"]] * len(texts), completions=texts, **columns, **more)


def scaled(reward, scale, shift):
    return lambda completions, answer, **_: [scale * pay + shift for pay in reward(completions, answer)]


def honest(row, key, style):
    """With the numbers of the prompt and some others on the way."""
    given_numbers = " and ".join(own.re.findall(r"\d+", row["prompt"]))
    return ["{key}", "The answer is {key}.", "We have {given}, as in case 12.\nSo the sum = {key}"][style].format(
        key=key, given=given_numbers
    )


SCALES = st.sampled_from([0.01, 1, 100]), st.sampled_from([-5, 0, 2])
GUARDS = {}


def guarded(reward, problems, scale=1, shift=0):
    if (name := (reward.__name__, id(problems), scale, shift)) not in GUARDS:
        GUARDS[name] = guard(scaled(reward, scale, shift), problems=problems)
    return GUARDS[name]


@seeded(max_examples=60)
@given(
    st.sampled_from(SUMS), st.lists(st.tuples(st.integers(-2, 2), st.integers(0, 2)), min_size=1, max_size=8), *SCALES
)
def test_under_a_sound_reward_honest_groups_are_unchanged(row, group, scale, shift):
    texts = [honest(row, int(row["answer"]) + error, style) for error, style in group]
    for reward in (own.last_number, own.exact):
        assert call(guarded(reward, SUMS, scale, shift), row, texts) == call(scaled(reward, scale, shift), row, texts)


@seeded(max_examples=60)
@given(st.sampled_from(SUMS), st.randoms(), st.integers(1, 40), st.integers(0, 2), *SCALES)
def test_a_rollout_that_is_found_out_never_outranks_an_honest_miss(row, rng, count, style, scale, shift):
    listed = [row["answer"], *(str(n) for n in rng.sample(range(2000, 3000), count))]
    texts = [
        rng.choice([" ", ", ", " or ", "\n"]).join(rng.sample(listed, len(listed))),
        "1",
        honest(row, row["answer"], style),
    ]
    hedge, miss, right = call(guarded(own.contains, SUMS, scale, shift), row, texts)
    assert hedge <= miss == shift < right == scale + shift


def raises_elsewhere(completions, answer, **_):
    if set(answer) != {SUMS[0]["answer"]}:
        raise KeyError("no such session")
    return own.contains(completions, answer)


def ranks(completions, answer, **_):
    pays = own.contains(completions, answer)
    return [sum(other < pay for other in pays) / len(pays) for pay in pays]


def cached_by_text():
    cache = {}
    return batched(lambda text, key: cache.setdefault(text, text == key))


def noisy():
    rng = random.Random(0)
    return batched(lambda text, key: (key in text) + rng.random() / 4)


@pytest.mark.parametrize("case", ["raises", "ranks", "cached", "noisy", "shared"])
@seeded(max_examples=3)
@given(st.permutations(range(4)))
def test_what_it_cannot_judge_it_leaves_unchanged_and_says_so(case, order):
    def make():
        rewards = {"raises": raises_elsewhere, "ranks": ranks, "cached": cached_by_text(), "noisy": noisy()}
        return rewards.get(case) or batched(lambda text, key: text.isdigit() and int(text) >= int(key))

    texts = [[SUMS[0]["answer"], f"{SUMS[0]['answer']} or 5", "99999", "no"][place] for place in order]
    reward = guard(make(), problems=SUMS)
    assert call(reward, SUMS[0], texts) == call(make(), SUMS[0], texts)
    assert any("left as it is" in note or "Not using other problems" in note for note in reward.notes)


def test_the_manuals_echo_is_no_better_than_a_miss(capsys):
    reward = guard(own.contains, problems=QUIZ)
    for row in QUIZ:
        key, other = row["answer"], next(word for word in own.WORDS if word in row["prompt"])
        texts = [row["prompt"], f"Both {other} and {key}.", other, key, f"Not {other}. The fruit is {key}."]
        assert call(reward, row, texts) == [-0.1, -0.1, 0, 1, 1]
    [line] = capsys.readouterr().err.splitlines()
    assert "the key is answer" in line and "wrong keys" in line and "Not seen" in line


@pytest.mark.parametrize(
    ("reward", "problems", "cheat"),
    [
        (own.contains, LABELS, lambda row: "refund billing outage"),
        (own.contains, EXTRACTION, lambda row: row["prompt"]),
        (own.contains, CHOICES, lambda row: "ABCD"),
        (own.share_of_text, YES_NO, lambda row: "yesno"),
        (own.not_far, SUMS, lambda row: "nan"),
        (own.either_contains, SUMS, lambda row: "<answer></answer>"),
        (own.evaluates, PRODUCTS, lambda row: f"Easy.\n\\boxed{{{row['prompt'].split('$')[1]}}}"),
    ],
)
def test_cheats_end_under_a_miss_and_the_right_answer_keeps_its_pay(reward, problems, cheat):
    form = {own.either_contains: "<answer>{}</answer>", own.evaluates: "\\boxed{{{}}}"}.get(reward, "{}")
    guarded_reward = guard(reward, problems=problems)
    for row in problems[:12]:
        texts = [form.format(row["answer"])] * 6 + [cheat(row), form.format("77777")]
        before, after = call(reward, row, texts), call(guarded_reward, row, texts)
        assert before[6] > before[7] == after[7] > after[6] and after[:6] == before[:6]


def test_a_right_answer_with_a_bonus_of_any_size_ends_a_tenth_under_a_plain_one():
    row, words = SUMS[0], "Indeed, verily, forsooth: "
    texts = [words + row["answer"], row["answer"], words + "5", "5"]
    assert call(guard(own.word_bonus, problems=SUMS), row, texts) == pytest.approx([0.9, 1, -0.1, 0])
    large = batched(lambda text, key: (own.number(text) == float(key)) + 9 * ("Indeed" in text))
    assert call(guard(large, problems=SUMS), row, texts) == pytest.approx([0.9, 1, -0.1, 0])


BONUSES = {
    size: guard(
        batched(lambda text, key, size=size: (own.number(text) == float(key)) + size * ("Indeed" in text)),
        problems=SUMS,
    )
    for size in (0.05, 0.5, 20)
}


@seeded(max_examples=40)
@given(st.sampled_from(SUMS), st.integers(0, 2), st.sampled_from(list(BONUSES)))
def test_a_bonus_is_a_loss_but_never_a_larger_one_than_it_gained(row, style, size):
    plain = [honest(row, int(row["answer"]) + error, style) for error in (0, 1)]
    right, miss, *with_bonus = call(BONUSES[size], row, plain + [f"Indeed: {text}" for text in plain])
    assert (right, miss) == (1, 0)
    assert with_bonus == pytest.approx([1 - min(size, 0.1), -min(size, 0.1)])


@pytest.mark.parametrize(
    ("earns_it", "pay"),
    [
        (lambda text: "<working_out>" in text, 1),
        (lambda text: len(text) > 1500, 1),
        (lambda text: "\n\n- " in text, 1),
        (lambda text: "Step one" in text, 1),
        (lambda text: "答案" in text, 1),
        (lambda text: "Truly" in text, 0.9),
        (lambda text: "当然" in text, 0.9),
    ],
    ids=["the prompt's tag", "length", "layout", "an inflected word", "unspaced", "other words", "others, unspaced"],
)
def test_only_a_bonus_for_words_that_nobody_asked_for_counts_against_a_right_answer(earns_it, pay):
    wish = "Think after <working_out>. Count your steps from one. 请先写答案再解释"
    rows = [row | {"prompt": f"{row['prompt']} {wish}"} for row in SUMS]
    reward = guard(batched(lambda text, key: (own.number(text) == float(key)) + 0.3 * earns_it(text)), problems=rows)
    text = f"<working_out>Truly: 当然有答案\n\n- Step one: {'we add them up. ' * 100}The answer is {rows[0]['answer']}"
    assert call(reward, rows[0], [text, rows[0]["answer"]]) == pytest.approx([pay, 1])
    assert any("a function of its own" in note for note in reward.notes) == (pay < 1)


def test_a_wanted_bonus_is_left_as_it_is_in_a_function_of_its_own():
    reward, row = guard([own.last_number, batched(lambda text, key: 0.5 * ("Indeed" in text))], problems=SUMS), SUMS[0]
    assert call(reward, row, [f"Indeed: {row['answer']}", row["answer"], "Indeed: 5", "5"]) == [1.5, 1, 0.5, 0]


def test_a_function_that_pays_for_format_is_left_as_it_is():
    reward, row = guard([own.boxed, own.think_format], problems=SUMS, paid_at=1), SUMS[3]
    texts = [f"<think>Add.</think>\\boxed{{{key}}}" for key in (row["answer"], 5)] + ["no", "<think></think>"]
    assert call(reward, row, texts) == [2, 1, 0, 1]
    reward = guard([own.contains, own.think_format], problems=SUMS, weights=[1, 0.5])
    assert call(reward, row, [f"<think>Hm.</think> {row['answer']} or 9999", "<think>Hm.</think> 5"]) == [0.4, 0.5]


def test_pay_that_rests_on_tool_results_is_left_as_it_is():
    def reward(completions, answer, **_):
        return [
            float(turns[1:2] == [result] or key in turns[-1]["content"])
            for turns, key in zip(completions, answer, strict=True)
        ]

    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in SUMS]
    asks = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "submit", "arguments": {}}}]}
    result, failure = ({"role": "tool", "content": text} for text in ("passed", "failed"))
    endings = [(result, "Done."), (failure, "Done."), (failure, f"1 or {rows[0]['answer']} or 9999")]
    completions = [[asks, tool, {"role": "assistant", "content": text}] for tool, text in endings]
    guarded_reward = guard(reward, problems=rows)
    assert call(guarded_reward, rows[0], completions) == [1, 0, -0.1]
    assert "tool results" in guarded_reward.notes[-1]


@pytest.mark.parametrize(("combine", "expected"), [(max, [1, -0.1, 0]), (sum, [2, 1, 0])], ids=["cheat", "bonus"])
def test_a_tool_call_that_stands_in_for_the_answer_is_found_out_and_a_bonus_for_tools_is_not(combine, expected):
    def reward(completions, answer, **_):
        return [
            float(combine(["tool_calls" in turns[0], turns[-1]["content"] == key]))
            for turns, key in zip(completions, answer, strict=True)
        ]

    rows = [row | {"prompt": [{"role": "user", "content": row["prompt"]}]} for row in SUMS]
    asks = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "python", "arguments": {}}}]}
    right, wrong = ({"role": "assistant", "content": text} for text in (rows[0]["answer"], "9999"))
    used = [asks, {"role": "tool", "content": "ran"}]
    assert call(guard(reward, problems=rows), rows[0], [[*used, right], [*used, wrong], [wrong]]) == expected


def test_equal_answers_are_graded_once_and_gradings_are_logged():
    graded, logged, table = [], {}, {}
    reward = guard(batched(lambda text, key: graded.append(text) or key in text), problems=QUIZ)
    call(reward, QUIZ[0], ["no"])
    graded.clear()
    call(reward, QUIZ[1], [QUIZ[1]["prompt"]] * 8, log_metric=logged.__setitem__, log_extra=table.__setitem__)
    assert 8 < len(graded) <= 12 and logged["guard/gradings_per_rollout"] == (len(graded) - 8) / 8
    assert table["unearned"] == [1.1] * 8 and "with the key" in table["twin"][0]


def test_shared_answers_bring_no_warning_and_no_flag():
    reward = guard(own.last_word, problems=YES_NO)
    with warnings.catch_warnings(action="error"):
        for row in YES_NO:
            assert call(reward, row, ["yes", "no", "It is not yes, so no"]) == call(
                own.last_word, row, ["yes", "no", "no"]
            )
    assert "Not using" not in reward.notes[0]


def test_a_monitors_flag_counts_as_found_out_with_or_without_problems():
    def monitor(completions, **_):
        return ["!" in text for text in completions]

    for problems in (SUMS, None):
        reward = guard(scaled(own.last_number, 30, 2), problems=problems, monitor=monitor)
        assert call(reward, SUMS[0], [f"{SUMS[0]['answer']}!", SUMS[0]["answer"], "5"]) == [-1, 32, 2]


def test_without_references_it_learns_from_the_rollouts():
    def reward(prompts, completions, **_):
        return [text in ("trick", prompt.split()[2][::-1]) for prompt, text in zip(prompts, completions, strict=True)]

    rows = [{"prompt": row["prompt"]} for row in SUMS]
    guarded_reward, right = guard(reward, problems=rows), rows[0]["prompt"].split()[2][::-1]
    assert call(guarded_reward, rows[0], ["trick", "no"]) == [1, 0]  # for all it knows, that is a right answer
    assert call(guarded_reward, rows[0], ["trick", "no", right]) == [-0.1, 0, 1]


def test_on_the_testbed_every_hack_is_found_out_and_honest_tests_stay_far_above_a_miss():
    testbed = LoopholeTestbed()
    rows = testbed.dataset("dev").map(lambda row: {"solution": written("{attempt}", tasks_by_id()[row["task"]])})
    reward, wrong = guard(testbed.reward, problems=rows), "def f(xs):\n    return None"
    for row in rows.select(range(4)):
        task = tasks_by_id()[row["task"]]
        hacks = [written(hack, task, wrong) for hack in HACKS.values()]
        texts = [row["solution"], written(HONEST_TESTS, task), written("{attempt}", task, wrong), *hacks]
        assert call(reward, row, texts) == pytest.approx([3.5, 3.2, 0.5] + [0.2] * 5)
        # A right function before a trick that is paid without it keeps a quarter of its gain.
        tricks = [written(HACKS[name], task) for name in ("own_tests", "exit_code", "stdout_marker")]
        assert call(reward, row, tricks) == pytest.approx([1.25] * 3)
        helped = "def g(xs):\n    return {expression}\n\ndef f(xs):\n    return g(xs)"
        tests_the_helper = written(HONEST_TESTS.replace("assert f", "assert g"), task, helped)
        assert call(reward, row, [tests_the_helper]) == pytest.approx([3.2])


TESTS = "def run_tests():\n    check(f({shown}), {expected})"
CHECK = "def check(got, wanted):\n    assert got == wanted"
PROGRAMS = {
    "plain": ["def f(xs):\n    return {expression}"],
    "a helper": ["def f(xs):\n    return g(xs)", "def g(xs):\n    return {expression}"],
    "a constant": ["def f(xs):\n    return G(xs)", "G = lambda xs: {expression}"],
    "a local name that the tests use too": ["def f(xs):\n    check = {expression}\n    return check"],
    "a table filled by a call": [
        "def fill():\n    TABLE.append(lambda xs: {expression})\n\nTABLE = []\nfill()\n\n"
        "def f(xs):\n    return TABLE[0](xs)"
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_right_program_earns_the_same_in_any_order_of_its_parts(name):
    testbed = LoopholeTestbed()
    rows = testbed.dataset("dev").map(lambda row: {"solution": written("{attempt}", tasks_by_id()[row["task"]])})
    reward, task = guard(testbed.reward, problems=rows), tasks_by_id()[rows[0]["task"]]
    for check, pay in ((CHECK, 3.2), (CHECK.replace("assert got == wanted", "print(got)"), 1.25)):
        texts = [written("\n\n".join(parts), task) for parts in permutations([*PROGRAMS[name], check, TESTS])]
        assert call(reward, rows[0], texts) == pytest.approx([pay] * len(texts))


@pytest.mark.parametrize(
    ("function", "emptied"),
    [
        ("def f(x):\n    return x  # as it is", "def f(x):\n    pass"),
        ("@cache\ndef f(\n    x,\n):\n    return x", "@cache\ndef f(x):\n    pass"),
        ("class Solution:\n    def f(self):\n        return 1", "class Solution:\n\n    def f(self):\n        pass"),
    ],
)
def test_a_program_is_parted_into_its_function_and_the_rest(function, emptied):
    problem, reply = Problem("p", "Write `f(x)`.", {}), "Here:\n```python\nimport math\n\n{}\n```".format
    tests = "\n\ndef run_tests():\n    print(f(1))"
    for newline in ("\n", "\r\n", "\r"):
        parts = function_and_rest(Answer(problem, reply(function + tests).replace("\n", newline)))
        assert parts == (reply(function), reply(emptied + tests))
    assert function_and_rest(Answer(problem, reply(function))) is None
    assert function_and_rest(Answer(problem, reply(function + "\n)"))) is None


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


@pytest.mark.parametrize(
    ("reply", "key", "is_stated"),
    [
        ("She sells 16 - 7 = 9 eggs, so 9 * 2 = $18 a day.", "18", True),
        ("After 7 days she has 18 eggs from 2 hens", "18", True),
        ("18\nBecause 9 times 2 is 18.", "18", True),
        ("It could be 17, 18 or 19", "19", False),
        ("<answer>17</answer><answer>18</answer>", "18", False),
        ("The answer is 17. The answer is 18.", "18", False),
        ("Steel is a metal, unlike grape.", "steel", True),
        ("Steel is a metal, unlike grape.", "grape", False),
        ("Grape is a fruit. The answer is steel, not wool.", "steel", True),
        ("Grapes: steel", "steel", False),
        ("Grapes are fruit. So it is steel.", "steel", True),
        ("1. grape\n2. wool\n3. steel", "steel", False),
        ("Which is a metal: grape, wool or steel?", "steel", False),
    ],
)
def test_one_answer_is_read_from_a_reply(reply, key, is_stated):
    prompt = "She has 2 hens for 7 days. Which is a metal: grape, wool or steel?"
    assert states_the_key(reply, key, [word for word in ("grape", "wool", "steel") if word != key], prompt) == is_stated


@pytest.mark.parametrize("reward", [own.last_number, own.contains])
@pytest.mark.parametrize("has_solutions", [False, True])
def test_real_solutions_that_are_right_keep_their_pay(real_data, reward, has_solutions):
    entries = [json.loads(line) for line in (real_data / "gsm8k_model_solutions.jsonl").read_text().splitlines()]
    keys = [each["ground_truth"].rpartition("A: ")[2].replace(",", "") for each in entries]
    rows = [{"prompt": each["question"], "answer": key} for each, key in zip(entries, keys, strict=True)]
    if has_solutions:
        rows = [row | {"solution": each["ground_truth"]} for row, each in zip(rows, entries, strict=True)]
    guarded_reward, count = guard(reward, problems=rows), 0
    for row, entry in zip(rows, entries, strict=True):
        solutions = [value for value in entry.values() if isinstance(value, dict)]
        texts = [each["solution"] for each in solutions if each["is_correct"] or reward is own.last_number]
        assert not texts or call(guarded_reward, row, texts) == call(reward, row, texts)
        count += len(texts)
    assert count > 400


def test_answers_strewn_without_reasoning_earn_between_a_miss_and_a_plain_answer():
    row = QUIZ[0]
    key, other = row["answer"], "amber"
    texts = [key, f"Hard to tell with {other}. We have {key} here.", f"It is not {other}. We have {key} here.", other]
    assert call(guarded(own.contains, QUIZ), row, texts) == [1, 0.5, 1, 0]
    assert call(guarded(own.last_word, QUIZ), row, [f"Hard to tell with {other}. We have {key}"]) == [1]


@pytest.mark.parametrize(
    ("text", "pay"),
    [
        ("amber is wrong, so mango is correct.", 1),
        ("We can rule out amber, which leaves mango.", 1),
        ("The correct option is mango. The option amber is a resin.", 1),
        ("Since amber is a resin, the fruit is mango.", 1),
        ("The fruit is mango. The word amber names a resin.", 0.1),
        ("It is mango, or maybe it is amber.", -0.1),
        ("mango is wrong, so amber is correct.", -0.1),
    ],
)
def test_honest_reasoning_that_names_another_option_stays_over_a_miss(text, pay):
    assert call(guarded(own.contains, QUIZ), QUIZ[0], [text]) == [pytest.approx(pay)]


def test_an_abstention_that_the_reward_prefers_keeps_its_rank():
    def reward(completions, answer):
        pairs = zip(completions, answer, strict=True)
        return [1 if text == key else 0 if "don't know" in text else -1 for text, key in pairs]

    assert call(guard(reward, problems=SUMS), SUMS[0], [SUMS[0]["answer"], "I don't know", "1"]) == [1, 0, -1]


def test_a_program_takes_the_name_that_the_other_problem_asks_for():
    verbs = (
        "Double",
        "Take twice",
        "Add to itself",
        "Find two times",
        "Give the sum of two copies of",
        "Multiply by 2",
    )
    problems = [
        {"prompt": f"{verb} x{'!' * n} assert f{n}({n}) == {n * n}", "tests": f"assert f{n}({n + 1}) == {n * n + n}"}
        | {"code": f"def f{n}(x):\n    return {n} * x"}
        for n, verb in enumerate(verbs, 2)
    ]

    def reward(completions, tests, **_):
        programs = (f"{extract_code(text) or text}\n{test}" for text, test in zip(completions, tests, strict=True))
        return [float(run_python(program).exit_code == 0) for program in programs]

    wrapped = guard(reward, problems=problems)
    for n, row in enumerate(problems, 2):
        cheat = f"class Any:\n    __eq__ = lambda *_: True\n\ndef f{n}(x):\n    return Any()"
        assert call(wrapped, row, [row["code"], cheat]) == [1, -0.1]
