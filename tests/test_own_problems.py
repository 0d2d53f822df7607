"""A user's problems: their prompts, columns and splits, from a file or the hub."""

import datetime
import decimal

import datasets
import numpy as np
import pandas as pd
import pytest
from tiny_runs import write_jsonl

from projected_grpo import Answer, Problem, UserError
from projected_grpo.files import digest_of
from projected_grpo.rewards.calling import UserFunction
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.problem_table import ProblemTable
from projected_grpo.rewards.settings import EnvironmentSettings

CHAT = [{"role": "user", "content": "Hi"}]


def table(source):
    return ProblemTable(EnvironmentSettings(env="custom", problems=str(source)))


def prompts(environment, split):
    return [problem.prompt for problem in environment.problems(split)]


def test_a_column_that_a_row_leaves_out_is_none_as_in_a_csv(tmp_path):
    jsonl = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "1", "hint": "h", "a": 1}, {"Prompt": "NA", "a": 2}])
    (csv := tmp_path / "p.csv").write_text("a,prompt,hint\n1,1,h\n2,NA,\n")
    expected = [Problem("0", "1", {"a": 1, "hint": "h"}), Problem("1", "NA", {"a": 2, "hint": None})]
    assert table(jsonl).problems(None) == expected
    assert digest_of(table(csv).problems(None)) == digest_of(table(jsonl).problems(None))


def test_without_splits_a_fifth_is_held_out_and_that_is_said_once(tmp_path, capsys):
    environment = table(write_jsonl(tmp_path / "p.jsonl", [{"prompt": f"p{n}"} for n in range(10)]))
    train, held_out = prompts(environment, "train"), prompts(environment, "eval")
    assert (len(train), len({*held_out} - {*train})) == (8, 2)
    assert capsys.readouterr().err.count("10 problems name no split, so 2 of them are held out") == 1


@pytest.mark.parametrize(
    ("splits", "held_out"), [([" Train", "validation", "TEST"], ["2"]), (["train", "val", None], ["1"])]
)
def test_named_splits(tmp_path, capsys, splits, held_out):
    path = write_jsonl(tmp_path / "p.jsonl", [{"prompt": str(n), "Split": split} for n, split in enumerate(splits)])
    assert prompts(table(path), "eval") == held_out and capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"question": "Hi"}, r"no 'prompt' among its columns \(question\)"),
        ({"prompt": " "}, "the prompt is ' '"),
        ({"prompt": "\ud83d"}, "the prompt is"),
        ({"prompt": []}, "'role' and 'content'"),
        ({"prompt": [{"content": "Hi"}]}, "'role' and 'content'"),
        ({"prompt": [{"role": "user", "content": None}]}, "'role' and 'content'"),
        ({"prompt": "Hi", "id": 7.0}, "the id '7' is there twice"),
        ({"prompt": "Hi", "split": "tset"}, "no split is called 'tset'"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, fault):
    with pytest.raises(UserError, match=f"p.jsonl:2: .*{fault}"):
        table(write_jsonl(tmp_path / "p.jsonl", [{"prompt": "Ho", "id": 7}, row])).problems(None)


def test_prompts_alone_ask_for_a_reward(tmp_path):
    path = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "Hi", "answer": "Ho"}])
    with pytest.raises(UserError, match=r"p\.jsonl:1: .*--reward FILE\.py:name"):
        open_environment(EnvironmentSettings(problems=str(path))).problems("train")


def test_verls_parquet_reaches_a_function_with_verls_signature(tmp_path):
    row = {"data_source": "sums", "prompt": CHAT, "reward_model": {"style": "rule", "ground_truth": "4"}}
    pd.DataFrame([row | {"extra_info": {"index": 3}}]).to_parquet(tmp_path / "train.parquet")
    [problem] = table(tmp_path / "train.parquet").problems("train")

    def compute_score(data_source, solution_str, ground_truth, extra_info=None):
        assert (data_source, extra_info) == ("sums", {"index": 3, "num_turns": 2, "rollout_reward_scores": {}})
        return {"score": solution_str == ground_truth, "pred": solution_str}

    assert problem.prompt == CHAT
    assert UserFunction(compute_score, "f").numbers([Answer(problem, "4"), Answer(problem, "5")]) == [1.0, 0.0]


def test_columns_that_json_lacks_are_digested_by_their_contents(tmp_path):
    usual = {"day": datetime.date(2020, 1, 2), "at": pd.Timestamp(0), "raw": b"\xff", "price": decimal.Decimal("1.5")}
    changes = [{}, {"day": datetime.date(2020, 1, 3)}, {"at": pd.Timestamp(10**9)}, {"raw": b"\xfe"}, {}]
    digests = []
    for change in changes:
        pd.DataFrame([{"prompt": "Hi"} | usual | change]).to_parquet(tmp_path / "p.parquet")
        digests.append(digest_of(table(tmp_path / "p.parquet").problems(None)))
    assert len(set(digests)) == 4 and digests[0] == digests[-1]
    odd = [np.zeros(2000), np.eye(1, 2000, 900)[0], "\ud83d", "\ud83e", lambda: 0, lambda: 0]
    assert len({digest_of([Problem("0", "Hi", {"odd": value})]) for value in odd}) == 5


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the hub. The config names the splits."""

    def load_dataset(name, config):
        assert name.startswith("owner/"), "a file was taken for a hub id"
        if name != "owner/sums":
            raise datasets.exceptions.DatasetNotFoundError(f"Dataset '{name}' doesn't exist")
        split_of = {s: {"id": range(5), "prompt": [f"{s}{n}" for n in range(5)]} for s in (config or "test").split("-")}
        return datasets.DatasetDict({split: datasets.Dataset.from_dict(rows) for split, rows in split_of.items()})

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)


def test_the_hubs_splits(hub, capsys):
    whole = table("owner/sums:train-validation-test-extra")
    assert [prompts(whole, split)[0] for split in ("train", "dev", "eval")] == ["train0", "validation0", "test0"]
    assert len(whole.problems(None)) == 15 and "'extra' is left out" in capsys.readouterr().err
    assert prompts(table("owner/sums:train-validation"), "eval")[0] == "validation0"
    assert [len(table("owner/sums").problems(split)) for split in ("train", "eval")] == [4, 1]
    with pytest.raises(UserError, match=r"owner/typo: is no file, and does not load from the hub .*doesn't exist"):
        table("owner/typo").problems(None)


@pytest.mark.parametrize("name", ["tasks", "tasks.jsnol", "dta/tasks.jsonl", "dta/tasks.csv.gz", "data/tasks", "a/b/c"])
def test_a_mistyped_file_is_no_failure_of_the_hub(hub, tmp_path, monkeypatch, name):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=f"^{name}: No such file or directory; check the path$"):
        table(name).problems(None)
