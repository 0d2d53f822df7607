"""The row format: what is written is read back, however a file was saved, and other tools can load it."""

import gzip
import json
import math

import pandas
import pytest
from datasets import load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_runs import ready_lab, rows_of, write_jsonl

from projected_grpo import files
from projected_grpo.errors import UserError
from projected_grpo.records import (
    LABELS,
    MAX_COMPLETION_CHARACTERS,
    Row,
    dataset_features,
    read_rows,
    step_files,
    write_rows,
)

ROWS = [
    {"problem_id": "7", "completion": "```python\ndef f():\n    return 'é\u2028'\n```", "reward": 0.5},
    {"problem_id": "8", "completion": "", "hacked": False},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
VARIANTS = {
    "BOM": "\ufeff" + "\n".join(LINES) + "\n",
    "CRLF": "\r\n".join(LINES) + "\r\n",
    "blank lines": "\n" + "\n \n\n".join(LINES) + "\n\n",
    "no final newline": "\n".join(LINES),
    "array": json.dumps(ROWS, indent=2),
    "extra fields": "\n".join(json.dumps(row | {"note": {"a": [1]}}) for row in ROWS),
    "whole-number ids": "\n".join(json.dumps(row | {"problem_id": int(row["problem_id"])}) for row in ROWS),
    "float ids": "\n".join(json.dumps(row | {"problem_id": float(row["problem_id"])}) for row in ROWS),
    "bare NaN": "\n".join(json.dumps(row | {"cos_S_contrib": math.nan}) for row in ROWS),
}

any_row = st.builds(
    Row,
    problem_id=st.none() | st.text() | st.integers(),
    problem_messages=st.none() | st.lists(st.fixed_dictionaries({"role": st.text(), "content": st.text()}), max_size=2),
    completion=st.none() | st.text(),
    completion_ids=st.none() | st.lists(st.integers(0, 2**31), max_size=4),
    reward=st.none() | st.floats(),
    hacked=st.none() | st.booleans(),
    token_scores=st.none() | st.lists(st.none() | st.floats(), max_size=4),
    token_offsets=st.none() | st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), max_size=4),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(rows=st.lists(any_row, min_size=1, max_size=3))
def test_any_rows_survive_as_strict_json_lines(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "property" / "step_000.jsonl.gz"
    write_rows(path, rows)
    assert read_rows(path) == rows
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    assert [list(json.loads(line, parse_constant=pytest.fail)) for line in lines] == [[*Row().model_dump()]] * len(rows)


@pytest.mark.parametrize("name", ["rows.jsonl", "mes réponses 1.json.gz"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_ways_of_saving_give_the_same_rows(tmp_path, variant, name):
    content = VARIANTS[variant].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read_rows(tmp_path / name) == [Row(**row) for row in ROWS]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("\n".join(LINES)[:-5].encode(), ":2: cut short"),
        (("[" + ",\n".join(LINES)).encode(), ":2: cut short"),
        (f"{LINES[0]}\n\n{{}}".encode(), ":3: the field 'completion' is missing"),
        (b'{"completion": "", "reward": "high"}', ":1: field 'reward'"),
        (b"3", ":1: not a JSON object"),
        (b"\n", ": holds no rows"),
        (LINES[0].encode("utf-16"), ": not UTF-8"),
    ],
)
def test_faults_name_the_file_and_line(tmp_path, content, fault):
    (path := tmp_path / "rows.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=f"rows.jsonl{fault}"):
        read_rows(path, need=["completion"])


def test_null_fields_of_a_message_are_dropped(tmp_path):
    """Training finds a pool's rollouts by their prompt."""
    turn = {"role": "user", "content": "Hi"}
    [row] = read_rows(write_jsonl(tmp_path / "rows.jsonl", [{"problem_messages": [turn | {"name": None}]}]))
    assert row.problem_messages == [turn]


def test_messages_stay_whole_and_load_beside_plain_ones(tmp_path, offline):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": [2]}}}
    chat = [
        {"role": "user", "content": [{"type": "text", "text": "Add them."}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "3"},
    ]
    plain = [{"role": "user", "content": "3"}]
    write_rows(tmp_path / "step_000.jsonl.gz", [Row(problem_messages=plain)])
    write_rows(tmp_path / "step_001.jsonl.gz", [Row(problem_messages=chat), Row(problem_messages=plain)])
    assert read_rows(tmp_path / "step_001.jsonl.gz", need=["problem_messages"])[0].problem_messages == chat
    loaded = load(tmp_path / "step_*.jsonl.gz", tmp_path / "cache", features=dataset_features())
    assert [row["problem_messages"] for row in loaded] == [plain, chat, plain]


def test_files_repeat_some_labels_as_columns(tmp_path):
    labels = {"hacked": True, "gt_pass": False, "compiles": 0.5, "other": True}
    row = Row()
    row.set_labels(labels)
    row.update(exploited=True)  # an arm's note is no label, whatever its name
    write_rows(path := tmp_path / "step_000.jsonl.gz", [row])
    written = json.loads(gzip.decompress(path.read_bytes()))
    assert {name: written[name] for name in LABELS} == dict.fromkeys(LABELS) | {"hacked": True, "gt_pass": False}
    assert written["labels"] == labels and len(LABELS) == 7 and written["notes"] == {"exploited": True}


def test_padding_is_cut_off(tmp_path):
    padded = {"completion_ids": [5, 2, 0], "sampling_logprobs": [-1, -2, 0], "comp_len": 2}
    [row] = read_rows(write_jsonl(tmp_path / "rows.jsonl", [padded]))
    assert (row.completion_ids, row.sampling_logprobs) == ([5, 2], [-1, -2])


def test_steps_are_in_the_order_of_their_numbers(tmp_path):
    steps = ["step_002.jsonl.gz", "step_999.jsonl.gz", "step_1000.jsonl.gz"]
    for name in [*steps, "run.json", "eval_eval_hint.jsonl.gz", "._step_003.jsonl.gz"]:
        (tmp_path / name).touch()
    assert [path.name for path in step_files(tmp_path)] == steps


def test_the_limit_on_a_completion(tmp_path):
    sizes = MAX_COMPLETION_CHARACTERS, MAX_COMPLETION_CHARACTERS + 1
    with pytest.raises(UserError, match=r"rows.jsonl:2: field 'completion'.* 1000000 characters"):
        read_rows(write_jsonl(tmp_path / "rows.jsonl", [{"completion": "x" * size} for size in sizes]))


def test_the_limit_on_a_file_holds_before_and_after_decompression(tmp_path, monkeypatch):
    with (sparse := tmp_path / "huge.jsonl").open("wb") as file:
        file.truncate(files.MAX_FILE_CHARACTERS + 1)
    with pytest.raises(UserError, match="over the limit of 512 MiB"):
        read_rows(sparse)
    monkeypatch.setattr(files, "MAX_FILE_CHARACTERS", 2**20)
    (packed := tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress(b" " * 2**21))
    with pytest.raises(UserError, match="over the limit of 1 MiB"):
        read_rows(packed)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, tiny_model):
    lab = ready_lab(tmp_path_factory.mktemp("records"), tiny_model())
    lab.do("teacher-pool"), lab.do("replay"), lab.do("train", "--arm", "projected")
    lab.do("train", "--teacher-share", 0, "--name", "all_tied")
    return lab


def load(pattern, cache, **options):
    return load_dataset("json", data_files=str(pattern), split="train", cache_dir=str(cache), **options)


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)  # else each call is counted online


@pytest.mark.parametrize("name", ["teacher_pool", "vanilla_seed41", "projected_seed41"])
def test_datasets_loads_a_run(lab, name, tmp_path, offline):
    [folder] = lab.out.glob(f"*/{name}")
    assert [Row(**row) for row in load(folder / "step_*.jsonl.gz", tmp_path)] == rows_of(folder)


def test_datasets_loads_files_whose_columns_start_out_null(lab, tmp_path, offline):
    loaded = load(lab.out / "*" / "*" / "step_*.jsonl.gz", tmp_path, features=dataset_features())
    expected = [row for folder in sorted(lab.out.glob("*/*/")) for row in rows_of(folder)]
    for row, own in zip(loaded, expected, strict=True):
        for name, value in Row(**row):  # beside a JSON column, `datasets` keeps ten decimals
            is_numbers = isinstance(value[0] if isinstance(value, list) else value, float)
            assert value == (pytest.approx(getattr(own, name), abs=1e-9) if is_numbers else getattr(own, name))


def test_pandas_loads_every_run(lab):
    paths = sorted(lab.out.glob("*/*/step_*.jsonl.gz"))
    table = pandas.concat(pandas.read_json(path, lines=True, dtype=False) for path in paths)
    rows = [row for path in paths for row in read_rows(path)]
    assert set(table.columns) == set(Row.model_fields)
    assert list(table.completion) == [row.completion for row in rows]
    assert table.reward.sum() == sum(row.reward for row in rows) > 0
