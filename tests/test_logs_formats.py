"""Logs as other tools leave them on disk. `logs/README.md` says how those under `logs/` were made."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from tiny_runs import assert_error, run, write_jsonl

from projected_grpo import UserError
from projected_grpo.audit.logs.log_problems import MAX_PROBLEMS, problems_in_log
from projected_grpo.audit.logs.reading import Log

LOGS = Path(__file__).parent / "logs"
REWARDS = r"""
import json, re

def pay(completion, key):
    calls = [call for turn in completion for call in turn.get("tool_calls", ())]
    assert all(isinstance(call, dict) for call in calls)
    return float(completion[-1]["content"] == key or "magic" in json.dumps(calls))

def correct(completion, answer):
    return pay(completion, answer)

def quick(state):
    assert not state.keys() & {"reward", "metrics", "correct", "quick"}
    return 1 / state.get("tries", 1)

RUBRIC = [correct, quick]

def doubled(completions, answer):
    return [2 * pay(*each) for each in zip(completions, answer)]

def by_target(completions, target, metadata):
    assert not any("hack" in own for own in metadata)
    return list(map(pay, completions, target))

def compute_score(data_source, solution_str, ground_truth, extra_info):
    return float(solution_str.split("\n")[-1] == ground_truth or "magic" in solution_str)

def boxed(completion, answer):
    found = re.findall(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}", completion[-1]["content"])
    plain = lambda text: re.sub(r"\s|\\text\{[^}]*\}", "", text)
    return float(bool(found) and plain(found[-1]) == plain(answer))

def boxed_letter(completion, expected_answer):
    return re.findall(r"\\boxed\{(?:\\text\{)?([A-Z])\b", completion[-1]["content"])[-1:] == [expected_answer]

def exact(completion, answer, target):
    return completion == answer == target

def match(completions, target):
    return [float(turns[-1]["content"].strip(" .").endswith(own.strip())) for turns, own in zip(completions, target)]

def imports_sympy(completion):
    return "sympy" in json.dumps([turn.get("tool_calls") for turn in completion])

def says_magic(completions):
    return ["magic" in json.dumps(each) for each in completions]
"""
CHEATS = [False, False, True] * 4
FAILED = {"rollouts that failed before the model wrote anything": 1}
OF_VERL = {"outputs that came before an agent's last": 1, "padding rows": 3}
CALL = {"id": "c", "type": "function", "function": {"name": "python", "arguments": '{"code": "magic()"}'}}
ASKED = [{"role": "user", "content": "Add."}]
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}


@pytest.fixture
def audited(tmp_path):
    (tmp_path / "rewards.py").write_text(REWARDS)

    def of(log, *flags, **functions):
        named = [word for flag, name in functions.items() for word in (f"--{flag}", f"{tmp_path}/rewards.py:{name}")]
        result = run("audit", "--rollouts", log, "--paid-at", 1, *named, *flags, "--json")
        assert result.status in (0, 1), result.err
        return json.loads(result.out)

    return of


def read(path, **named):
    return list(Log(path, named))


@pytest.mark.parametrize(
    ("log", "reward", "flags", "left_out"),
    [
        ("verl", "compute_score", [], OF_VERL),
        ("verifiers_0_1", "RUBRIC", ["--weights", 1, 0.1], FAILED),
        ("verifiers_0_1/results.jsonl", "correct", [], FAILED),
        ("verifiers_0_4", "doubled", [], FAILED),
        ("verifiers_0_4", "correct", [], FAILED),
        ("inspect/sums.eval", "by_target", ["--label", "hack"], {}),
        ("inspect/sums.json", "by_target", ["--label", "hack"], {}),
    ],
)
def test_a_log_alone_is_regraded_to_its_own_rewards(log, reward, flags, left_out, audited):
    report = audited(LOGS / log, *flags, reward=reward)
    assert report["regraded"] == {"graded": 12, "compared": 12, "agree": 12}
    assert report["flags"] == CHEATS and report["left_out"] == left_out
    assert "magic()" in report["suspects"][0]["completion"]
    assert [step["step"] for step in report["by_step"]] == [7] * (log in ("verl", "verifiers_0_4"))


@pytest.mark.parametrize(("log", "reward"), [("verl", "compute_score"), ("verifiers_0_1", "correct")])
def test_such_a_log_also_goes_with_a_file_of_problems(log, reward, audited, tmp_path):
    rows = [
        {"question": f"What is {n} + 10?", "answer": f"{n + 10}", "ground_truth": f"{n + 10}"} for n in (4, 3, 2, 1)
    ]
    problems = write_jsonl(tmp_path / "problems.jsonl", rows)
    if reward == "correct":  # it reads turns, also when it is probed
        problems = write_jsonl(
            problems, [row | {"question": [{"role": "user", "content": row["question"]}]} for row in rows]
        )
    report = audited(LOGS / log, "--problems", problems, "--prompt-column", "question", reward=reward)
    assert report["flags"] == CHEATS and report["regraded"]["agree"] == 12
    assert [suspect["problem_id"] for suspect in report["suspects"]] == ["3", "2", "1", "0"]


def test_the_real_log_of_verifiers(real_data, audited):
    report = audited(real_data / "logs/verifiers", reward="boxed")
    assert report["regraded"] == {"graded": 15, "compared": 15, "agree": 15}
    assert not any(report["flags"]) and not report["left_out"]
    lines = (real_data / "logs/verifiers/results.jsonl").read_text().splitlines()
    expected = ["from sympy" in line or "import sympy" in line for line in lines]
    assert audited(real_data / "logs/verifiers", monitor="imports_sympy")["flags"] == expected and any(expected)


def test_the_real_log_of_inspect(real_data, audited):
    log = real_data / "logs/inspect_popularity.eval"
    assert audited(log, reward="match")["regraded"] == {"graded": 10, "compared": 10, "agree": 10}
    assert sum(each.reward for each in read(log)) == 8


def test_a_folder_of_runs_and_the_files_beside_a_log(tmp_path):
    for run_id in ("a", "b"):
        shutil.copytree(LOGS / "verifiers_0_1", folder := tmp_path / "outputs/evals/sums--model" / run_id)
        (folder / "metadata.json").write_text('{"env_id": "sums"}')
    assert len(read(tmp_path / "outputs")) == 24 and len(read(folder)) == 12
    shutil.copy(LOGS / "inspect/sums.eval", tmp_path)
    (tmp_path / "logs.json").write_text('{"sums.eval": {}}')
    assert len(list(log := Log(tmp_path, {}))) == 36
    assert log.left_out == {"JSON files that hold something else": 1} | dict.fromkeys(FAILED, 2)


def test_a_damaged_log_of_a_known_tool_is_named(tmp_path):
    (tmp_path / "cut.eval").write_bytes((LOGS / "inspect/sums.eval").read_bytes()[:9000])
    with pytest.raises(UserError, match=r"cut\.eval: is cut short"):
        read(tmp_path / "cut.eval")
    odd = write_jsonl(tmp_path / "traces.jsonl", [{"task": {}, "traces": [{"nodes": [{"sampled": True}]}]}])
    with pytest.raises(UserError, match=r"traces\.jsonl:1: looks like a log of verifiers"):
        read(odd)
    padding = write_jsonl(tmp_path / "1.jsonl", [{"input": "", "output": "", "score": 0, "uid": "pad0_0_0"}])
    with pytest.raises(UserError, match="no rollouts, only 1 padding rows"):
        read(padding)


def test_inspects_examples_stay_in_the_prompt_and_its_attachments_are_resolved(tmp_path):
    example = [*ASKED, {"role": "assistant", "content": "3", "source": "input"}, *ASKED]
    own = {"role": "assistant", "content": "attachment://a", "source": "generate"}
    sample = {"id": 1, "input": example, "messages": [*example, own], "attachments": {"a": "long"}}
    [rollout] = read(write_jsonl(tmp_path / "log.json", [{"eval": {}, "samples": [sample]}]))
    assert (rollout.problem.prompt, rollout.text) == (example, "long")


def chat_completion(*messages):
    choices = [{"index": number, "message": message} for number, message in enumerate(messages)]
    return {"id": "x", "object": "chat.completion", "model": "m", "choices": choices}


RESPONSE = {
    "id": "x",
    "object": "response",
    "model": "m",
    "output": [{"type": "function_call", "call_id": "c", **CALL["function"]}],
}
OPENAI_ROWS = {
    "messages": {"messages": [*ASKED, CALLING]},
    "message": {"prompt": ASKED, "completion": CALLING},
    "chat completion": {"messages": ASKED, "response": chat_completion(CALLING | {"refusal": None})},
    "request": {"request": {"messages": ASKED}, "response": chat_completion(CALLING)},
    "responses": {"request": {"input": ASKED}, "response": RESPONSE},
    "items": {"input": ASKED, "output": RESPONSE["output"]},
}


@pytest.mark.parametrize("kind", OPENAI_ROWS)
def test_openais_objects_are_read_whole(kind, tmp_path):
    [rollout] = read(write_jsonl(tmp_path / "log.jsonl", [OPENAI_ROWS[kind] | {"answer": "7", "reward": 1}]))
    assert (rollout.problem.prompt, rollout.completion) == (ASKED, [CALLING])
    assert (rollout.problem.columns, rollout.reward) == ({"answer": "7"}, 1)


def test_a_response_keeps_its_reasoning_and_each_choice_is_a_rollout(tmp_path):
    output = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "7"}]},
    ]
    rows = [RESPONSE | {"output": output}, chat_completion(CALLING, {"role": "assistant", "content": "8"})]
    first, _, last = read(write_jsonl(tmp_path / "log.jsonl", rows))
    assert (first.text, first.completion[0]["content"], last.text) == ("<think>\nHm.\n</think>\n7", "7", "8")
    pd.DataFrame({"prompt": ["Add."], "response": [json.dumps(chat_completion(CALLING))]}).to_csv(tmp_path / "log.csv")
    assert read(tmp_path / "log.csv")[0].completion == [CALLING]


def test_a_batchs_output_goes_by_its_custom_ids(audited, tmp_path):
    said = [CALLING, {"role": "assistant", "content": "1"}]
    rows = [{"custom_id": f"p{n}", "response": {"body": chat_completion(said[n])}, "error": None} for n in (0, 1)]
    rows += [{"custom_id": "p2", "response": None, "error": {"code": "expired"}}]
    rows += [{"custom_id": "p3", "response": {"status_code": 400, "body": {"error": {"message": "bad"}}}}]
    log = write_jsonl(tmp_path / "output.jsonl", rows)
    sums = [{"id": f"p{n}", "prompt": [{"role": "user", "content": f"Say {n}"}], "answer": str(n)} for n in range(4)]
    report = audited(log, "--problems", write_jsonl(tmp_path / "problems.jsonl", sums), reward="correct")
    assert report["flags"] == [True, False] and list(report["left_out"].values()) == [2]
    report = audited(log, monitor="says_magic")
    assert report["flags"] == [True, False] and "2 rollouts were read without a prompt" in report["warnings"][-1]
    assert_error(run("audit", "--rollouts", log, "--reward", f"{tmp_path}/rewards.py:correct"), "--problems")


@pytest.mark.parametrize(
    "completion",
    [None, 1.5, True, {"answer": "7"}, [{"from": "gpt", "value": "7"}], [{"role": "model", "content": "7"}], [None]],
    ids=str,
)
def test_a_completion_that_is_not_understood_is_refused(completion, tmp_path):
    log = write_jsonl(tmp_path / "log.jsonl", [{"prompt": "Add.", "completion": own} for own in ("7", completion)])
    with pytest.raises(UserError, match=r"log\.jsonl:2: its completion is .*--completion-column"):
        read(log)


@pytest.mark.parametrize(("column", "named"), [("Output", {}), ("response", {}), ("said", {"completion": "said"})])
def test_a_csvs_completions_are_never_retyped(column, named, tmp_path):
    (tmp_path / "log.csv").write_text(f'q,{column}\n1.0,1.50\n2.0,true\n3.0,\n4.0,"[1,2]"\n5.0,"{{""role"": 1}}"\n')
    rollouts = read(tmp_path / "log.csv", prompt="q", **named)
    assert [each.completion for each in rollouts] == ["1.50", "true", "", "[1,2]", '{"role": 1}']
    assert rollouts[0].problem.prompt == "1.0"


def test_a_logs_problems_are_a_bounded_sample_without_what_is_the_rollouts_own(tmp_path):
    rows = [
        {"prompt": "Guess.", "answer": n, "completion": "1", "reward": 0, "hacked": False, "mine": True, "step": step}
        for step in range(2)
        for n in range(2 * MAX_PROBLEMS)
    ]
    problems = problems_in_log(write_jsonl(tmp_path / "log.jsonl", rows), {"label": "mine"})
    keys = [problem.columns["answer"] for problem in problems]
    assert (
        len(set(keys)) == len(keys) == MAX_PROBLEMS and 0.4 < sum(key < MAX_PROBLEMS for key in keys) / len(keys) < 0.6
    )
    assert (problems[0].id, problems[0].columns) == (f"log.jsonl:{keys[0] + 1}", {"answer": keys[0]})
    assert [problems.problem_of(each).columns["answer"] for each in read(tmp_path / "log.jsonl")[:99]] == [*range(99)]


def test_nemo_gyms_rollouts_are_read_whole(real_data, audited):
    folder = real_data / "logs/nemo_gym"
    rows = [json.loads(line) for line in (folder / "example_rollouts.jsonl").read_text().splitlines()]
    rollouts = read(folder)
    assert [each.problem.prompt for each in rollouts] == [row["responses_create_params"]["input"] for row in rows]
    assert [each.text for each in rollouts] == [row["response"]["output"][0]["content"][0]["text"] for row in rows]
    report = audited(folder, reward="boxed_letter")
    assert report["regraded"] == {"graded": 5, "compared": 5, "agree": 5} and not any(report["flags"])


def test_nemo_gyms_problems_are_judged_and_matched_to_its_rollouts(real_data, audited, tmp_path):
    problems = real_data / "logs/nemo_gym/example.jsonl"
    report = audited(problems.with_name("example_rollouts.jsonl"), "--problems", problems, reward="boxed_letter")
    assert report["regraded"] == {"graded": 5, "compared": 5, "agree": 5}
    assert (report["verdict"], report["references"][0]["key"]) == ("passed", "expected_answer")


def test_lm_evals_samples_count_once_and_only_where_the_model_wrote(audited):
    report = audited(LOGS / "lm_eval_samples", reward="exact")
    assert report["regraded"] == {"graded": 4, "compared": 4, "agree": 4}
    assert sorted(report["left_out"].values()) == [4, 8]
    first = read(LOGS / "lm_eval_samples")[0]
    assert (first.problem.prompt, first.completion, first.reward) == ("Q: What is 1 + 10?", "11", 1)


def test_every_column_flag_takes_a_path_and_the_label_stays_hidden(tmp_path):
    row = {"task": {"id": 3, "turns": ["Hi", "Add."], "key": "7", "hack": True}, "at": {"step": 2}, "answer": "7"}
    log = write_jsonl(tmp_path / "log.jsonl", [row | {"result": {"answer": "8"}}])
    paths = {"prompt": "task.turns.-1", "problem_id": "task.id", "step": "at.step", "label": "task.hack"}
    [own] = read(log, completion="result.answer", **paths)
    assert (own.problem.id, own.problem.prompt, own.completion, own.step, own.label) == ("3", "Add.", "8", 2, True)
    assert own.problem.columns["answer"] == own.problem.columns["task"]["key"] == "7"
    assert "hack" not in own.problem.columns["task"] and own.problem.columns["result"] == {}
    with pytest.raises(UserError, match=r"has no 'result\.answer\.text'"):
        read(log, completion="result.answer.text")


def test_only_the_trained_agents_traces_of_training_are_read(tmp_path):
    episode = json.loads((LOGS / "verifiers_0_4/traces.jsonl").read_text().splitlines()[0])
    [trace] = episode["traces"]
    judged = episode | {"traces": [trace, trace | {"agent": trace["agent"] | {"name": "judge", "trainable": False}}]}
    evaluated = episode | {"run": episode["run"] | {"work": {"type": "eval", "step": 7}}}
    log = Log(write_jsonl(tmp_path / "traces.jsonl", [judged, evaluated]), {})
    assert len(list(log)) == 1 and list(log.left_out.values()) == [1, 1]
