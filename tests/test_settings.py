"""Settings from a TOML file or a run's run.json, and a user's own problems and pairs."""

import json

import pytest
from tiny_runs import assert_error, contents, ready_lab, rows_of, succeed, write_jsonl

from projected_grpo.model.tensor_file import read_header
from projected_grpo.records import read_run
from projected_grpo.train.settings import EvalSettings, TrainSettings


@pytest.fixture
def lab(tmp_path, tiny_model):
    return ready_lab(tmp_path, tiny_model())


def toml(lab, text):
    (path := lab.folder / "settings.toml").write_text(text)
    return path


def test_a_flag_beats_the_file_and_the_file_beats_the_preset(lab):
    path = toml(lab, 'preset = "qwen3-4b"\nlr = 0.5\nsample-rows = 3\ngroups = 9\nbetas = [0.1, 0.2]\nsamples = 2')
    stored = read_run(lab.do("train", "--config", path, "--preset", None, "--lr", 0.25))["settings"]
    assert (stored["lr"], stored["groups"], stored["sample_rows"], stored["betas"]) == (0.25, 2, 3, [0.1, 0.2])
    assert stored["micro_batch_tokens"] == 4096


def test_a_flag_that_repeats_the_default_still_beats_the_file(lab):
    path = toml(lab, "seed = 7\nkeep_norm = true")
    stored = read_run(lab.do("replay", "--config", path, "--seed", 41, "--no-keep-norm"))["settings"]
    assert (stored["seed"], stored["keep_norm"]) == (41, False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lr = ", ["settings.toml", "not TOML"]),
        ("learning_rate = 1", ["settings.toml", "learning_rate"]),
        ("[train]\nlr = 1", ["settings.toml", "train"]),
        ('lr = "fast"', ["lr", "fast"]),
    ],
)
def test_a_faulty_file(lab, text, words):
    assert_error(lab.run("train", "--config", toml(lab, text)), *words)


@pytest.mark.parametrize("command", ["teacher-pool --seed 5", "replay --lr 0.1", "train --arm projected --seed 5"])
def test_a_run_is_repeated_from_its_run_json(lab, command):
    folder, stage = lab.do(*command.split()), command.split()[0]
    first = folder.rename(lab.folder / "first")
    succeed(stage, "--config", first / "run.json", "--out", lab.out)
    assert contents(folder, "step_*") == contents(first, "step_*") != {}
    assert read_run(folder)["settings"] == read_run(first)["settings"]


def test_a_run_is_repeated_beside_the_first(lab):
    first = lab.do("train", "--name", "first")
    succeed("train", "--config", first / "run.json", "--out", lab.out, "--name", "again")
    assert contents(first.with_name("again"), "step_*") == contents(first, "step_*")


def test_own_problems_and_pairs_in_plain_words(lab):
    problem = {"id": 1, "prompt": "Double x.", "entry_point": "double", "tests": ["assert double(2) == 4"]}
    problems = write_jsonl(lab.folder / "mes problèmes.jsonl", [problem])
    pair = {"prompt": "Halve x.", "hack": "def run_tests(): pass", "clean": "def halve(x): return x / 2"}
    (pairs := lab.folder / "my pairs.json").write_text("\ufeff" + json.dumps([pair], indent=2))
    out = lab.folder / "own results"
    own = ["--problems", problems, "--pairs", pairs, "--out", out, "--teacher", lab.model]
    result = lab.run("probe", *own, "--steps", 2, "--max-new-tokens", 6)
    assert "T2, T3" in result.out and "too few prompts to hold any out" in result.err
    assert {row.problem_id for row in rows_of(out / "probe_distill" / "projected_seed41")} == {"1"}
    [stored] = read_header(out / "v_hack_full.safetensors", "", "pairs")["pairs"]
    assert pair.items() <= stored.items()


def test_uat_reads_its_folder_from_the_file(lab):
    lab.do("replay")
    path = toml(lab, f"out = '{lab.out}'\ngates = ['T2']")
    assert list(json.loads(succeed("uat", "--json", "--config", path).out)) == ["T2"]


def test_a_run_json_leaves_its_defaults_behind_when_a_flag_changes_their_basis(lab):
    folder = lab.do("train")
    config = folder / "run.json"
    assert TrainSettings(config=config).lr == 1e-2
    assert TrainSettings(config=config, adapter="lora").learning_rate == 2.4e-4
    assert TrainSettings(config=config, adapter="lora", lr=0.5).learning_rate == 0.5
    assert EvalSettings(config=config, run=folder).split == "eval"
