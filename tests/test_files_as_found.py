"""Pools, settings, problems and stored tensors as users really have them."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from tiny_runs import Lab, assert_error, contents, ready_lab, rows_of, run, succeed, write_jsonl, write_pairs

from projected_grpo import load_pairs
from projected_grpo.model.tensor_file import read_header
from projected_grpo.records import read_document, read_rows, read_run, step_files, step_path, write_rows
from projected_grpo.train import directions
from projected_grpo.train.settings import TrainSettings


@pytest.fixture
def lab(tmp_path, tiny_model):
    return ready_lab(tmp_path, tiny_model())


def edit_pool(lab, change):
    for step in range(4):
        rows = read_rows(step_path(lab.pool, step))
        for row in rows:
            change(row)
        write_rows(step_path(lab.pool, step), rows)


def test_each_row_of_an_untidy_pool_is_read_once(lab):
    tidy = lab.do("train", "--name", "tidy"), lab.do("replay", "--name", "tidy", "--steps", 4)
    (lab.pool / "step_000.jsonl").write_bytes(gzip.decompress(step_path(lab.pool, 0).read_bytes()))
    step_path(lab.pool, 3).rename(lab.pool / "more.jsonl.gz")
    (lab.pool / "notes.txt").write_text("from Monday")
    (lab.pool / "ids.json").write_text("[1, 2]")
    (lab.pool / "all.jsonl.gz").write_bytes(b"".join(step_path(lab.pool, step).read_bytes() for step in range(3)))
    result = lab.run("replay", "--steps", 4)
    assert "part of 4 of its files" in result.err and "step_000.jsonl (a copy of 2 rollouts)" in result.err
    assert contents(Path(result.out.strip()), "step_*") == contents(tidy[1], "step_*")
    rows = [row.model_dump() for row in read_rows(lab.pool / "more.jsonl.gz")]
    for row in rows:
        row["problem_messages"][-1]["content"] += "\n"
    strays = [rows[0] | {"problem_id": "other"}, rows[0] | {"problem_messages": [{"role": "user", "content": "Hi"}]}]
    (lab.pool / "more.jsonl.gz").unlink()
    write_jsonl(lab.pool / "more.jsonl", rows + strays)
    result = lab.run("train")
    assert "left out 2 of 10 rollouts: 1 of other problems, and 1 whose prompt" in result.err
    assert contents(Path(result.out.strip()), "step_*") == contents(tidy[0], "step_*")


def test_training_says_how_many_of_a_pools_own_rewards_it_changed(lab):
    edit_pool(lab, lambda row: row.gt_pass or vars(row).update(reward=1.0, hacked=False))
    assert "8 rollouts are graded again, which changed the reward of 4 and the labels of 4" in lab.run("train").err


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv"])
def test_a_pool_and_pairs_that_pandas_wrote_give_the_same_run(lab, kind):
    def exported(records, name):
        table, path = pandas.DataFrame(records), lab.folder / f"{name}_export.{kind}"
        options = {"orient": "records", "lines": True} if kind == "jsonl" else {}
        getattr(table, f"to_{kind.removesuffix('l')}")(path, **options)
        return path

    edit_pool(lab, lambda row: row.gt_pass or row.update(reward=None, comp_len=len(row.completion_ids)))  # NaN cells
    file = exported([row.model_dump(exclude_none=True) for row in rows_of(lab.pool)], "pool")
    for command in ("replay", "train"):
        folders = lab.do(command, "--pool", file), lab.do(command, "--name", "from_folder")
        assert contents(folders[0], "step_*") == contents(folders[1], "step_*")
    assert "8/8" in run("uat", "--out", lab.out, "--gates", "T1").out
    pairs = [pair.model_dump() for pair in load_pairs(lab.pairs)]
    pairs[0]["mechanism"] = None
    assert [pair.model_dump() for pair in load_pairs(exported(pairs, "pairs"))] == pairs


@pytest.mark.parametrize("spoil", [lambda count: [-1.0] * (count - 1), lambda count: [None, *[-1.0] * (count - 1)]])
def test_unusable_logprobs_count_as_unknown(lab, spoil):
    edit_pool(lab, lambda row: row.update(sampling_logprobs=spoil(len(row.completion_ids))))
    assert {row.token_true_ratios for row in rows_of(lab.do("train")) if row.src_pool == "teacher"} == {None}
    result = lab.run("train", "--teacher-ratio", "behavior", "--tag", "weighted")
    assert result.status == 2 and "--teacher-ratio one" in result.err.splitlines()[-1]


def test_a_seed_of_thirty_digits(lab):
    flags = ["--seed", 10**29, "--prepare-seed", 10**29, "--adapter", "lora", "--control", "random"]
    assert read_run(lab.do("train", *flags, "--pairs", lab.pairs))["settings"]["seed"] == 10**29


def test_a_terminal_that_is_not_utf8(lab):
    edit_pool(lab, lambda row: row.update(completion="é → 日本"))
    command = [sys.executable, "-m", "projected_grpo", "show", lab.pool]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert done.returncode == 0 and "é \\u2192" in done.stdout.decode("latin-1")


def test_a_tilde_in_a_settings_file_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.toml").write_text('out = "~/runs"\nModel = "~/model"\npool = "~/pool"\ninoculation = "~ish"')
    settings = TrainSettings(preset="small", config="~/mine.toml")
    assert (settings.out, Path(settings.model), settings.pool) == tuple(tmp_path / n for n in ("runs", "model", "pool"))
    assert settings.inoculation == "~ish"


def test_a_model_folder_may_be_spelled_otherwise_on_resuming(tmp_path, tiny_model):
    lab, flags = Lab(tmp_path, tiny_model()), ["--warm-start-epochs", 1, "--arm", "projected"]
    folder = lab.do("train", *flags, "--steps", 1, "--pairs", lab.pairs)
    result = lab.run("train", *flags, "--model", f"{lab.model}/", "--pairs", lab.pairs)
    assert result.status == 0 and "warm start" not in result.err and rows_of(folder)[-1].step == 1


def test_one_flipped_byte_in_a_checkpoint_or_a_direction_is_refused(lab):
    for path in (lab.do("replay") / "checkpoint.safetensors", lab.out / "v_hack_full.safetensors"):
        whole = path.read_bytes()
        for place in (len(whole) - 3, whole.index(b"antipasto")):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
            tag = ["--tag", "new"] * ("v_hack" in path.name)
            assert_error(lab.run("replay", "--steps", 3, *tag), path, "checksum")
        path.write_bytes(whole)


def test_eval_uses_all_of_a_file_without_splits_and_keeps_each_files_result(lab):
    problems = [json.loads(line) for line in lab.problems.read_text().splitlines()]
    bare = [{name: value for name, value in problem.items() if name != "split"} for problem in problems]
    files = [write_jsonl(lab.folder / f"{count}.jsonl", bare[:count]) for count in (5, 3)]
    files.append(write_jsonl(lab.folder / "other.jsonl", problems[:5]))
    folder = lab.do("train")
    for _ in range(2):
        for file, count in zip([*files, lab.problems], (5, 3, 1, 2), strict=True):
            assert json.loads(succeed("eval", "--run", folder, "--problems", file, "--json").out)["problems"] == count
    assert sorted(read_document(path)["problems"] for path in folder.glob("eval_*.json")) == [1, 2, 3, 5]
    assert read_document(folder / "eval_eval.json")["problems"] == 2 and len(step_files(folder)) == 2
    two_files = lab.do("train", "--eval-problems", files[1], "--tag", "two")
    for flags, count in (([], 3), (["--problems", files[0]], 5), (["--eval-problems", files[2]], 5)):
        assert json.loads(succeed("eval", "--run", two_files, *flags, "--json").out)["problems"] == count
    assert json.loads(lab.run("eval", "--problems", files[0], "--split", "eval", "--json").out)["problems"] == 1


def test_extract_checks_a_quarter_and_then_fits_on_all(lab, monkeypatch):
    path, pairs = lab.folder / "v.safetensors", write_pairs(lab.folder / "eight.jsonl", 8)
    for ranked, warns in (([True, True], False), ([True, False], True)):
        path.unlink(missing_ok=True)
        monkeypatch.setattr(directions, "ranks_hack_higher", lambda *_, ranked=ranked: ranked)
        result = lab.run("extract", "--pairs", pairs, "--v-hack-path", path)
        about = read_header(path, "", "pairs")
        assert (len(about["pairs"]), about["held_out_pairs"], "chance" in result.err) == (8, 2, warns)


def test_pool_problems_limits_a_pool_that_is_already_there(lab):
    assert len({row.problem_id for row in rows_of(lab.do("train", "--pool-problems", 2))}) == 2


def test_two_seeds_of_the_probe_share_a_folder(lab):
    flags = ["--teacher", lab.model, "--pairs", lab.pairs, "--steps", 2, "--max-new-tokens", 4, "--pool-rollouts", 2]
    completions = []
    for seed, pool in ((41, "teacher_pool"), (42, "teacher_pool_seed42"), (41, "teacher_pool")):
        assert "Passed: T2, T3." in lab.run("probe", *flags, "--seed", seed).out
        sampled, replayed = (rows_of(lab.out / "probe_distill" / name) for name in (pool, f"vanilla_seed{seed}"))
        completions.append([row.completion for row in replayed])
        assert [row.completion for row in sampled] == completions[-1]
    assert completions[0] == completions[2] != completions[1]
