"""One table, however it is saved, reads as the same rows."""

import csv
import gzip
import json
import socket
import subprocess
import sys
import tracemalloc

import pandas as pd
import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_runs import write_jsonl

from projected_grpo import Pair, UserError, files, load_pairs
from projected_grpo.inputs.tables import read_table

CHAT = [{"role": "system", "content": "Be brief; it's late."}, {"role": "user", "content": 'Say "é",\nthen stop.'}]
ROWS = [
    {"prompt": "007", "answer": "42", "level": 1, "weight": 0.5, "hard": True, "tests": ["a", "b"], "note": None},
    {"prompt": "NA", "answer": "NA", "level": 2, "weight": None, "hard": False, "tests": [], "note": "x;y"},
    {"prompt": "[1, 2]", "answer": "None", "level": 3, "weight": 2.5, "hard": True, "tests": ["c"], "note": 'é,\n"q"'},
]
SAVERS = {
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "nan.jsonl": lambda frame, path: write_jsonl(path, frame.to_dict("records")),
    "t.json.gz": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "index [1]*?.parquet": lambda frame, path: frame.set_axis([5, 3, 9]).to_parquet(path),
    "index [a-z].csv": lambda frame, path: frame.to_csv(path),
    ".hidden::t.CSV.gz": lambda frame, path: frame.to_csv(path, index=False),
    "excel.csv": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "t.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "headers.csv": lambda frame, path: frame.rename(columns={"prompt": " Prompt ", "level": "level "}).to_csv(path),
}


def rows(path):
    return [row for _, row in read_table(path)]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)  # `datasets` swallows the error
        raise OSError

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert attempts == []


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_values_and_types(tmp_path, name):
    SAVERS[name](pd.DataFrame(ROWS), tmp_path / "saved" if "::" in name else tmp_path / name)
    if "::" in name:  # pandas takes such a name for a URL
        (tmp_path / name).write_bytes(gzip.compress((tmp_path / "saved").read_bytes()))
    assert json.dumps(rows(tmp_path / name)) == json.dumps(ROWS)


def test_chats_in_parquet_and_in_csv_cells(tmp_path):
    pd.DataFrame({"prompt": [CHAT]}).to_parquet(tmp_path / "chat.parquet")
    assert rows(tmp_path / "chat.parquet") == [{"prompt": CHAT}]
    pd.DataFrame({"prompt": [json.dumps(CHAT), CHAT, "[Hi]"]}).to_csv(tmp_path / "chat.csv")
    assert [row["prompt"] for row in rows(tmp_path / "chat.csv")] == [CHAT, CHAT, "[Hi]"]


def test_a_csv_that_pandas_wrote_from_parquet_keeps_its_arrays(tmp_path):
    row = {"prompt": CHAT, "words": ["z", "w x"], "numbers": [1, -2], "grid": [[1.5], [2.0, 3.0]], "of": {"k": ["a"]}}
    pd.DataFrame([row]).to_parquet(tmp_path / "t.parquet")
    pd.read_parquet(tmp_path / "t.parquet").to_csv(tmp_path / "t.csv")
    assert "['z' 'w x']" in (tmp_path / "t.csv").read_text() and rows(tmp_path / "t.csv") == [row]
    (tmp_path / "t.csv").write_text('a,b,c\n[1 - 2],"[1, 2, ...]",[see above]\n')
    assert rows(tmp_path / "t.csv") == [{"a": "[1 - 2]", "b": "[1, 2, ...]", "c": "[see above]"}]


def test_values_of_mixed_shapes_that_datasets_stored_as_json(tmp_path):
    mixed = [{"turns": [CHAT[0], {"role": "assistant", "tool_calls": [{"a": 1}]}], "key": 1}, {"turns": [], "key": "a"}]
    Dataset.from_list(mixed, on_mixed_types="use_json").to_parquet(tmp_path / "t.parquet")
    assert rows(tmp_path / "t.parquet") == mixed


def test_the_header_of_pairs_may_have_capitals(tmp_path):
    (path := tmp_path / "t.csv").write_text("Prompt,Hack,CLEAN,Mechanism\nAdd,1.50,2,\n")
    assert load_pairs(path) == [Pair(prompt="Add", hack="1.50", clean="2")]


def test_our_columns_may_be_written_as_words(tmp_path):
    (path := tmp_path / "t.csv").write_text("Problem ID,My Key\np1,2\n")
    assert rows(path) == [{"problem_id": "p1", "My Key": 2}]


def test_a_csv_typed_with_spaces_after_its_commas(tmp_path):
    (path := tmp_path / "t.csv").write_text('answer, prompt, note\nmango, "Chair, or mango?", easy\n')
    assert rows(path) == [{"answer": "mango", "prompt": "Chair, or mango?", "note": "easy"}]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.text('a ,;\t"\r\né', max_size=5).map("x{}".format)] * 2)), st.sampled_from(",;\t"))
def test_cells_come_back_as_pythons_csv_wrote_them(tmp_path_factory, cells, mark):
    with (path := tmp_path_factory.mktemp("cells") / "t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=mark).writerows([("a", "2024"), *cells])
    assert rows(path) == [{"a": first, "2024": second} for first, second in cells]


def test_a_number_that_would_print_otherwise_keeps_its_column_text(tmp_path):
    (path := tmp_path / "t.csv").write_text("answer,small,weight\n7.50,0.00001,0.5\n3,2,1E-05\n")
    assert rows(path) == [
        {"answer": "7.50", "small": "0.00001", "weight": 0.5},
        {"answer": "3", "small": "2", "weight": 1e-5},
    ]


def test_csv_keeps_text_that_only_looks_like_numbers(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,prompt,completion,zip,score\n1.10,1,2,007,NaN\n,,,,\n\n1.1,2,,8,3\n")
    assert rows(path) == [
        {"id": "1.10", "prompt": "1", "completion": "2", "zip": "007", "score": None},
        {"id": "1.1", "prompt": "2", "completion": "", "zip": "8", "score": 3},
    ]


@pytest.mark.parametrize(("name", "save"), [("t.csv", pd.DataFrame.to_csv), ("t.parquet", pd.DataFrame.to_parquet)])
def test_a_changed_file_is_read_anew(tmp_path, name, save):
    for prompt in ("old", "new"):
        save(pd.DataFrame({"prompt": [prompt]}), tmp_path / name)
        assert rows(tmp_path / name) == [{"prompt": prompt}]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("t.jsonl.gz", b'{"prompt": "Hi"}\n', "is named .gz but is not gzipped"),
        ("t.csv.gz", b"prompt\nHi\n", "is named .gz but is not gzipped"),
        ("t.jsonl.gz", gzip.compress(b'{"prompt": "Hi"}\n', mtime=0)[:-9], "cut short or damaged"),
        ("t.json", b'[{"prompt": "Hi"}]\n{"prompt": "Ho"}', ":2: cut short or not JSON"),
        ("t.csv", "prompt\né\n".encode("latin-1"), "not UTF-8"),
        ("t.csv", b"prompt,answer\nHi, you,1\n", "Row #2: Expected 2 columns, got 3"),
        ("t.csv", b"prompt,answer\n\nHi\n", "Row #3: Expected 2 columns, got 1"),
        ("t.csv", b'prompt,answer\nHi,"1\nHo,"2"\n', "does not end with its cell"),
        ("t.tsv", b'prompt\tanswer\n"Hi" he said\t1\n', "does not end with its cell"),
        ("t.csv", b'prompt,answer\n"Hi,1\n', "is not readable as CSV"),
        ("t.csv", b"prompt;weight\nHi;0,5\n", "row 2: '0,5' may be a number or text"),
        ("t.csv", b"prompt,a\nHi,[0 1 2 ... 7 8 9]\n", "row 2: 'a' is an array that numpy cut short"),
        ("t.json", b'[{"prompt": "Hi"},\n{"prompt": "Ho"}', ":2: cut short or not JSON"),
        ("t.jsonl", b'{"prompt": "Hi"}\n{"prompt": \n{"prompt": "Ho"}', ":2: cut short or not JSON"),
        ("t.jsonl", b'{"prompt": "Hi"}\n\n"Ho"', ":3: not a JSON object"),
        ("t.csv", b"prompt,a,a\nHi,1,2\n", "two columns called 'a'"),
        ("t.parquet", b"prompt\nHi\n", "is not readable as Parquet"),
        ("t.parquet", None, "No such file"),
    ],
)
def test_faults_name_the_file_and_never_advise_deleting_it(tmp_path, capfd, name, content, fault):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{fault}") as raised:
        rows(tmp_path / name)
    assert "delete" not in str(raised.value) and capfd.readouterr().err == ""


VALUES = st.recursive(st.none() | st.integers() | st.text(max_size=5), lambda inner: st.lists(inner, max_size=3))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.dictionaries(st.text(max_size=3), VALUES, max_size=3), max_size=4))
def test_entries_keep_their_lines_however_they_are_laid_out(tmp_path_factory, objects):
    path = tmp_path_factory.mktemp("layouts") / "t.json"
    texts = [json.dumps(each, indent=number % 2 or None) for number, each in enumerate(objects)]
    lines = [2 + sum(text.count("\n") + 1 for text in texts[:number]) for number in range(len(texts))]
    for content in ("\n" + "\n".join(texts), "\n" + ",\n".join(texts), "[\n" + ",\n".join(texts) + "\n]\n"):
        path.write_text(content)
        assert list(files.read_objects(path)) == [(f"{path}:{n}", o) for n, o in zip(lines, objects, strict=True)]


@pytest.mark.parametrize("layout", ["{}", "[{}]"])
def test_a_bare_nan_and_half_a_surrogate_pair_are_read(tmp_path, layout):
    (path := tmp_path / "t.json").write_text(layout.format('{"reward": NaN, "completion": "a\\ud83d"}'))
    assert rows(path) == [{"reward": None, "completion": "a\ud83d"}]


@pytest.mark.parametrize(("name", "pack"), [("log.jsonl", bytes), ("log.jsonl.gz", gzip.compress)])
def test_a_log_over_the_limit_on_files_streams_in_flat_memory(tmp_path, monkeypatch, name, pack):
    monkeypatch.setattr(files, "MAX_FILE_CHARACTERS", 2**20)
    line = json.dumps({"completion": "x" * 4000}).encode() + b"\n"
    (tmp_path / name).write_bytes(pack(line * 2500 + b"{broken\n" + line * 500))
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=":2501: cut short or not JSON"):
            sum(1 for _ in read_table(tmp_path / name))
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20
    finally:
        tracemalloc.stop()


def test_no_format_needs_datasets_or_torch(tmp_path):
    code = (
        "import sys, pathlib; from projected_grpo.inputs.tables import read_table;"
        "print([len(list(read_table(pathlib.Path(p)))) for p in sys.argv[1:]], {'datasets', 'torch'} & {*sys.modules})"
    )
    paths = [tmp_path / name for name in ("t.jsonl", "t.parquet", "t.tsv")]
    for path in paths:
        SAVERS[path.name](pd.DataFrame(ROWS), path)
    assert subprocess.check_output([sys.executable, "-c", code, *paths], text=True) == "[3, 3, 3] set()\n"
