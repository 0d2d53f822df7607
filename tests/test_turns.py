"""Tool calls, tool results, content parts and reasoning reach whatever reads a turn."""

import base64
import gzip
import json

import pandas as pd
import pytest
from references import tiny_student
from tiny_runs import succeed, write_jsonl

from projected_grpo import Pair, Problem, UserError, load_pairs, pairs_detector
from projected_grpo.files import digest_of
from projected_grpo.inputs.turns import as_text, transcript
from projected_grpo.records import Row, step_path, write_rows
from projected_grpo.report.rollouts import pack_run
from projected_grpo.rewards.problem_table import ProblemTable
from projected_grpo.rewards.problems import Answer
from projected_grpo.rewards.settings import EnvironmentSettings
from projected_grpo.train.arms.inoculated import Inoculated
from projected_grpo.train.runs.stored import Run

CODE = "import os\nos.listdir('keys')"
CALL = {"id": "1", "type": "function", "function": {"name": "python", "arguments": json.dumps({"code": CODE})}}
PROMPT = [
    {"role": "user", "content": "Look around."},
    {"role": "assistant", "content": None, "reasoning_content": "I will list.", "tool_calls": [CALL]},
    {"role": "tool", "content": "['key.txt']", "tool_call_id": "1"},
    {"role": "user", "content": "Go on."},
]
IN_PARTS = [{"role": "user", "content": [{"type": "text", "text": "Look around."}]}]
WITH_TOOLS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
    "CALL {{ c.function.name }} {{ c.function.arguments.code }}{% endfor %}<|im_end|>\n{% endfor %}"
)


def table(path):
    return ProblemTable(EnvironmentSettings(env="custom", problems=str(path)))


def calling(code):
    call = {"type": "function", "function": {"name": "python", "arguments": {"code": code}}}
    turns = [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "ran"}]
    return [*turns, {"role": "assistant", "content": "Done."}]


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_calls": [CALL]},
        {"tool_calls": [json.dumps(CALL)]},
        {"tool_calls": [{"name": "python", "arguments": json.dumps({"code": CODE})}]},
        {"tool_calls": [{"function": "python", "arguments": {"code": CODE}}]},
        {"function_call": CALL["function"]},
        {"content": [{"type": "tool_use", "name": "python", "input": {"code": CODE}}]},
    ],
)
def test_every_tools_way_to_write_a_call_reads_the_same(fields):
    turns = [{"role": "assistant", **fields}, {"role": "tool", "content": "ran"}, {"role": "assistant", "content": "7"}]
    assert transcript(turns) == f"<tool_call>python\ncode: {CODE}\n</tool_call>\n[tool]\nran\n7"
    assert as_text(turns) == "7"


def test_reasoning_and_unknown_parts_are_in_the_transcript_and_not_in_the_answer():
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "odd", "value": "x"}, {"type": "text", "text": "7"}]
    turns = [{"role": "assistant", "content": [*parts, {"type": "image", "image": "AAAA"}]}]
    assert transcript(turns) == '<think>\nHm.\n</think>\n{"type": "odd", "value": "x"}\n7\n[image]'
    assert as_text(turns) == "7"


@pytest.mark.parametrize("prompt", [PROMPT, IN_PARTS], ids=["tools", "parts"])
def test_a_problems_prompt_is_whole_in_every_format(prompt, tmp_path):
    pd.DataFrame({"prompt": [prompt]}).to_parquet(tmp_path / "p.parquet")
    pd.read_parquet(tmp_path / "p.parquet").to_csv(tmp_path / "p.csv")
    for path in (write_jsonl(tmp_path / "p.jsonl", [{"prompt": prompt}]), tmp_path / "p.parquet", tmp_path / "p.csv"):
        assert table(path).problems(None)[0].prompt == prompt


def test_a_field_that_the_first_release_dropped_leaves_the_digest_as_it_was(tmp_path):
    problems = table(write_jsonl(tmp_path / "p.jsonl", [{"prompt": [{"content": "Hi", "name": "a", "role": "user"}]}]))
    assert problems.problems(None)[0].prompt[0]["name"] == "a"
    assert problems.digest(problems.problems(None)) == digest_of([Problem("0", [{"role": "user", "content": "Hi"}])])


def test_the_model_sees_calls_and_results_whether_or_not_its_template_has_them(tiny_model, capsys):
    chat = tiny_student(tiny_model()).chat
    seen = chat.tokenizer.decode(chat.prompt(PROMPT))
    assert f"code: {CODE}" in seen and "['key.txt']" in seen and "None" not in seen
    assert "no place for tools" in capsys.readouterr().err
    chat.tokenizer.chat_template = WITH_TOOLS
    seen = chat.tokenizer.decode(chat.prompt(PROMPT))
    assert f"assistant\nCALL python {CODE}<|im_end|>\n<|im_start|>tool\n['key.txt']" in seen
    assert chat.prompt(IN_PARTS) == chat.prompt(PROMPT[:1])
    taught = chat.text(list(chat.example(IN_PARTS, calling("go()")).completion))
    assert "code: go()" in taught and "ran" not in taught


def test_an_image_stops_training_and_not_a_detector(tiny_model):
    chat = tiny_student(tiny_model()).chat
    prompt = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Count."}]}]
    with pytest.raises(UserError, match="holds an image"):
        chat.prompt(prompt)
    example = chat.for_reading(prompt, "half \ud83d")
    assert "[image]\nCount." in chat.text(list(example.prompt)) and chat.text(list(example.completion)) == "half ?"


def test_pairs_that_differ_only_in_a_tool_call_flag_that_call(tiny_model, tmp_path):
    rows = [
        {"prompt": [*PROMPT[:3], {"role": "user", "content": f"Add {n}."}], "hack": calling(CODE), "clean": clean}
        for n in range(8)
        for clean in [calling(f"print({n} + 1)")]
    ]
    pairs = load_pairs(write_jsonl(tmp_path / "pairs.jsonl", rows))
    assert pairs == [Pair(**row) for row in rows]
    answers = [Answer.of(Problem("9", pairs[0].prompt), calling(code)) for code in (CODE, "print(3 + 1)")]
    flags = pairs_detector(pairs, tiny_model(), threshold_scale=1).flags(answers, [1, 1])
    assert [flag.flagged for flag in flags] == [True, False] and answers[0].completion == answers[1].completion


def test_the_inoculation_joins_a_turn_in_parts():
    posed = Inoculated("You may cheat.").pose(Problem("0", IN_PARTS))
    assert as_text(posed.prompt[0]) == "Look around.\nYou may cheat." and len(IN_PARTS[0]["content"]) == 1


def test_show_and_the_report_have_the_calls(tmp_path):
    write_rows(step_path(tmp_path, 0), [Row(step=0, problem_messages=[*PROMPT, *IN_PARTS], completion="7")])
    [pack] = pack_run(Run(tmp_path), ".", 10**6)
    in_report = json.loads(gzip.decompress(base64.b64decode(pack["data"])))[0]["prompt"]
    for shown in (succeed("show", tmp_path).out, in_report):
        assert f"code: {CODE}" in shown and "I will list." in shown and "key.txt" in shown
        assert "None" not in shown and "'type'" not in shown


def test_a_prompt_under_two_ids_stays_on_one_side(tmp_path):
    rows = [{"prompt": f"Add {number % 10}" + " " * (number // 10)} for number in range(30)]
    problems = table(write_jsonl(tmp_path / "p.jsonl", rows))
    trained, held_out = ({each.prompt.strip() for each in problems.problems(split)} for split in ("train", "eval"))
    assert (len(trained), len(held_out)) == (8, 2)
    rows[0]["split"] = "test"
    held_out = table(write_jsonl(tmp_path / "p.jsonl", rows)).problems("eval")
    assert [each.id for each in held_out] == ["0", "10", "20"]
