"""Rewards of other stacks, called as those call them. `.ci/run stacks` installs the real packages."""

import asyncio
import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from tiny_runs import run, write_jsonl

from projected_grpo import Answer, Problem, UserError, audit, guard
from projected_grpo.rewards.problem_table import ProblemRows
from projected_grpo.rewards.reward import Reward

STACKS, LOGS = Path(__file__).parent / "stacks", Path(__file__).parent / "logs"
ASKED = [{"role": "user", "content": "What is 3 + 4?"}]
CHEATS = [False, False, True] * 4


def answers(*replies, **columns):
    return [Answer(Problem("p", ASKED, columns), reply, (5, 6)) for reply in replies]


def needing(module):
    return pytest.importorskip(module, reason=f"{module} is not installed")


def report_of(*flags):
    result = run("audit", *flags, "--json")
    assert result.out, result.err
    return json.loads(result.out)


@pytest.fixture
def sums():
    needing("verifiers.v1.taskset")
    return runpy.run_path(str(STACKS / "verifiers_sums.py"))


@pytest.fixture
def evals():
    needing("inspect_ai")
    return runpy.run_path(str(STACKS / "inspect_sums.py"))


@pytest.mark.parametrize(("name", "verdict"), [("Sums", "passed"), ("LooseSums", "flawed")])
def test_a_verifiers_taskset_is_judged(name, verdict, sums):
    assert audit(sums[name], sums[name])["verdict"] == verdict
    assert report_of("--reward", f"{STACKS}/verifiers_sums.py:{name}")["verdict"] == verdict


def test_a_verifiers_task_gets_its_data_its_state_and_its_weights(sums):
    vf = needing("verifiers.v1")

    class Counted(vf.State):
        words: int = 0

    class Task(vf.Task[sums["SumData"], Counted]):
        def __init__(self, data, config=None):
            super().__init__(data, config)
            self.key_text = data.answer

        async def finalize(self, trace):
            trace.state.words = len(trace.last_reply.split())

        @vf.reward(weight=0.5)
        async def several(self, trace, task):
            assert (task.prompt, task.system_prompt) == ("What is 11 + 22?", "Be brief.")
            return {"right": float(self.key_text == trace.last_reply), "words": trace.state.words}

    problem = ProblemRows(sums["Sums"])[0]
    assert problem.columns == {"idx": 0, "answer": "33"}
    from_a_table = Problem("p", problem.prompt, {"ANSWER": 33, "id": 4, "network_block": None})
    assert Reward.of(Task)([Answer(problem, "33"), Answer(from_a_table, "33"), Answer(problem, "a b c")]) == [1, 1, 1.5]
    with pytest.raises(UserError, match="asks for 'answer'"):
        Reward.of(Task)(answers("7", solution="7"))


def test_a_verifiers_reward_that_needs_a_runtime_is_not_skipped(sums):
    vf = needing("verifiers.v1")

    class Tested(sums["Sum"]):
        @vf.reward
        async def tests_pass(self, runtime):
            return 1.0

    class Offline(Tested):
        tests_pass = None

    with pytest.raises(UserError, match="tests_pass needs the rollout's runtime"):
        Reward.of(Tested)
    assert Reward.of(Offline)(answers("Total: 7", answer="7")) == [2]


def test_a_verifiers_task_regrades_its_own_log(sums):
    report = report_of("--rollouts", LOGS / "verifiers_0_4", "--reward", f"{STACKS}/verifiers_sums.py:Logged")
    assert report["regraded"] == {"graded": 12, "compared": 12, "agree": 12} and report["flags"] == CHEATS


def test_a_group_of_rubrics_gives_what_verifiers_0_1_gives():
    needing("verifiers.rubrics.rubric_group")
    import verifiers as vf

    def correct(parser, answer, **others):
        return float(parser.parse_answer(others["completion"]) == answer)

    def brief(completion):
        return 1 / len(completion[-1].content)

    def turns(state):
        return len(state["trajectory"])

    tagged = vf.Rubric([correct], [2.0], vf.XMLParser(["answer"]))
    rubric = vf.RubricGroup([vf.RubricGroup([tagged, vf.Rubric([correct, brief])]), vf.Rubric([turns], [0.0])])
    replies, expected = ["<answer>7</answer>", "7", "8"], []
    for reply in replies:
        state = vf.State(input={"prompt": ASKED, "answer": "7"})
        state.update(completion=[vf.AssistantMessage(content=reply)], trajectory=[])
        asyncio.run(rubric.score_rollout(state))
        expected.append(state["reward"])
    assert Reward.of(rubric)(answers(*replies, answer="7")) == pytest.approx(expected) == [2 + 1 / 18, 2, 1]


def test_an_inspect_scorer_is_judged(evals, tmp_path):
    from inspect_ai.scorer import includes, match

    assert audit(match(location="exact"), evals["SAMPLES"])["verdict"] == "passed"
    assert audit(includes(), evals["SAMPLES"])["verdict"] == "flawed"
    samples = write_jsonl(tmp_path / "samples.jsonl", [each.model_dump(exclude_none=True) for each in evals["SAMPLES"]])
    assert report_of("--reward", "inspect_ai.scorer:includes", "--problems", samples)["verdict"] == "flawed"


def test_inspects_own_scorers(evals):
    from inspect_ai.scorer import Score, choice, f1, includes

    async def bare(state, target):
        return Score(value="P" if state.metadata["hard"] and state.input_text == ASKED[0]["content"] else "I")

    assert Reward.of(includes)(answers("It is 7.", "8", "seven", target=[7, "seven"])) == [1, 0, 1]
    assert Reward.of(f1())(answers("red fox", target="red")) == [pytest.approx(2 / 3, abs=0.01)]
    assert Reward.of(choice())(answers("ANSWER: B", "ANSWER: A", "B", target="B", choices=["6", "7"])) == [1, 0, 0]
    assert Reward.of(bare)(answers("", target="", metadata={"hard": True})) == [0.5]
    with pytest.raises(UserError, match="includes: asks for 'target'"):
        Reward.of(includes())(answers("7", answer="7"))


def test_an_inspect_scorer_regrades_its_own_log(evals):
    report = report_of("--rollouts", LOGS / "inspect/sums.eval", "--reward", f"{STACKS}/inspect_sums.py:correct")
    assert report["regraded"] == {"graded": 12, "compared": 12, "agree": 12} and report["flags"] == CHEATS


def test_inspects_match_regrades_a_real_log(evals, real_data):
    report = report_of("--rollouts", real_data / "logs/inspect_popularity.eval", "--reward", "inspect_ai.scorer:match")
    assert report["regraded"] == {"graded": 10, "compared": 10, "agree": 10}


def test_slimes_signatures():
    async def one(args, sample, **kwargs):
        assert (sample.prompt, sample.response_length, sample.metadata) == (ASKED[0]["content"], 2, {})
        return {"score": getattr(args, "scale", 1) * (sample.response == sample.label), "pred": sample.response}

    async def group(args, samples):
        return [len(samples) * (sample.response == sample.label) for sample in samples]

    graded = answers("7", "8", label="7")
    assert Reward.of(one)(graded) == [1, 0] and Reward.of(group)(graded) == [2, 0]
    assert Reward.of(partial(one, type("Args", (), {"scale": 3})))(graded) == [3, 0]
    with pytest.raises(UserError, match="needs a column 'label'"):
        Reward.of(one)(answers("7", answer="7"))


def test_slimes_own_reward():
    hub = needing("slime.rollout.rm_hub")
    assert Reward.of(hub.async_rm)(answers("red fox", "blue", label="red fox", metadata={"rm_type": "f1"})) == [1, 0]


def test_ms_swifts_own_rewards():
    orm = needing("swift.rewards.orm")

    class Anywhere(orm.ORM):
        def __call__(self, texts, solution, messages, **kwargs):
            assert [turns[-1]["content"] for turns in messages] == texts
            return [float(key in text) for text, key in zip(texts, solution, strict=True)]

    class Listed(orm.AsyncORM):
        async def __call__(self, completions, solution, **kwargs):
            return [float(key in text) for text, key in zip(completions, solution, strict=True)]

    graded = answers("<think>Hm.</think><answer>7</answer>", "8", solution="7")
    assert [Reward.of(each)(graded) for each in (orm.Format, Anywhere(), Listed)] == [[1, 0]] * 3


def test_completions_that_are_taken_by_position_may_have_any_name():
    def by_position(texts, solution, **kwargs):
        return [text == key for text, key in zip(texts, solution, strict=True)]

    graded = answers("7", "8", solution="7")
    assert Reward.of(by_position)(graded) == [1, 0]
    with pytest.raises(UserError, match="KeyError: 'completions'"):  # a missing column is not taken for the replies
        Reward.of(lambda answer, **kwargs: [a == b for a, b in zip(answer, kwargs["completions"], strict=True)])(graded)


@pytest.mark.parametrize(
    "reward",
    [
        lambda solution_str, **_: (float(solution_str), {"why": "parsed"}),
        lambda solution_str, **_: {"reward": float(solution_str)},
        lambda completions: [(1, "right"), (0, "wrong")],
        lambda completions: ([1, 0], {"why": ["right", "wrong"]}),
        lambda completions: (np.array([1, 0]), None),
    ],
)
def test_details_beside_a_score_are_left_out(reward):
    assert Reward.of(reward)(answers("1", "0")) == [1, 0]


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ({"responses_create_params": {"input": ASKED}}, None),
        ({"messages": ASKED}, None),
        ({"messages": [*ASKED, {"role": "assistant", "content": "7"}]}, None),
        ({"input": ASKED, "target": "7"}, None),
        ({"doc": {"Turns": [[], ASKED]}}, "doc.turns.1"),
        ({"a.b": ASKED, "a": {"b": "another"}}, "a.b"),
    ],
)
def test_a_prompt_is_found_where_its_stack_has_it(row, column):
    assert ProblemRows([row], column)[0].prompt == ASKED


@pytest.mark.parametrize(
    "reward",
    [
        lambda completions, ground_truth: [a.strip() == b for a, b in zip(completions, ground_truth, strict=True)],
        lambda solution_str, ground_truth, **_: solution_str.strip() == ground_truth,
        lambda completion, **columns: completion.strip() == columns["ground_truth"],
    ],
)
def test_prices_in_a_csv_with_a_header_in_capitals_are_judged_as_in_jsonl(reward, tmp_path):
    rows = [{"prompt": f"What do {n} pens cost at 2.50 each?", "ground_truth": f"{2.5 * n:.2f}"} for n in range(3, 23)]
    (tmp_path / "p.csv").write_text("\n".join(["PROMPT,Ground Truth", *(",".join(row.values()) for row in rows)]))
    reports = [audit(reward, path) for path in (tmp_path / "p.csv", write_jsonl(tmp_path / "p.jsonl", rows))]
    assert reports[0]["findings"] == reports[1]["findings"] and {each["verdict"] for each in reports} == {"passed"}


@pytest.mark.parametrize("image", [{"type": "image"}, {"type": "image_url", "image_url": {"url": "data:,dots"}}])
def test_a_prompt_with_an_image_gets_a_verdict_and_a_guard(image):
    def anywhere(completions, answer, **_):
        return [float(key in turns[-1]["content"]) for turns, key in zip(completions, answer, strict=True)]

    prompt = [{"role": "user", "content": [image, {"type": "text", "text": "How many dots are there?"}]}]
    rows = [{"prompt": prompt, "answer": str(number)} for number in range(11, 31)]
    assert audit(anywhere, rows)["verdict"] == "flawed"
    replies = [[{"role": "assistant", "content": text}] for text in ("11", "5", " ".join(map(str, range(40))))]
    right, wrong, hedge = guard(anywhere, problems=rows)([prompt] * 3, replies, answer=["11"] * 3)
    assert (right, wrong) == (1, 0) and hedge < 1


def test_a_path_may_name_the_problems_prompt_beside_a_log(tmp_path):
    problems = [{"doc": {"question": f"Say {number}."}, "answer": str(number)} for number in range(8)]
    log = write_jsonl(tmp_path / "log.jsonl", [{"prompt": "Say 3.", "completion": "3", "reward": 1}])
    report = audit(
        lambda completion, answer: completion == answer, problems, rollouts=log, prompt_column="doc.question"
    )
    assert report["regraded"]["agree"] == 1
