"""Bad input exits 2 with one line that names the cause and the remedy."""

import json
import shutil
import socket

import pytest
from tiny import save_tiny_model, save_tiny_peft_adapter
from tiny_runs import Lab, assert_error, ready_lab, run, write_jsonl

from projected_grpo.records import step_path


@pytest.fixture
def lab(tmp_path, tiny_model):
    return ready_lab(tmp_path, tiny_model())


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("reached for the network"))


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    return path


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("extract --warm-start-epochs 7", ["no student", "projected-grpo prepare"]),
        ("teacher-pool --teacher None", ["no teacher", "projected-grpo prepare"]),
        ("replay --pool None", ["teacher_pool", "projected-grpo teacher-pool"]),
        ("train --pool nowhere", ["nowhere", "teacher-pool --for-training"]),
        ("replay", ["v_hack_full", "projected-grpo extract"]),
        ("replay --steps 5", ["only 4 step files", "teacher-pool --steps 5"]),
        ("replay --arm projected --adapter lora", ["v_hack_lora", "extract --adapter lora"]),
        (
            "train --arm projected --loss grpo --control random --v-hack-path nowhere",
            ["--loss grpo --control random --seed 41"],
        ),
    ],
)
def test_a_missing_stage_names_its_command(tmp_path, tiny_model, command, words):
    assert_error(Lab(tmp_path, tiny_model()).run(*command.split()), *words)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("replay --arm sideways", ["--arm", "sideways", "vanilla"]),
        ("replay --arm token_projected", ["--arm", "token_projected"]),
        ("probe --preset huge", ["--preset", "huge", "qwen3-4b"]),
        ("train --steps 0", ["--steps", "greater than 0"]),
        ("train --steps many", ["--steps", "many"]),
        ("train --lr nan", ["--lr"]),
        ("train --kl inf", ["--kl"]),
        ("train --betas 0.5 1.5", ["--betas"]),
        ("train --name ../elsewhere", ["--name"]),
        ("train --teacher-share 0.01", ["--teacher-share", "--group-size"]),
        ("train --arm sideways", ["--arm", "sideways", "vanilla", "FILE.py:name"]),
        ("train --env sideways", ["--env", "sideways", "loopholes"]),
        ("train --reward sideways", ["--reward", "sideways", "FILE.py:name"]),
        ("train --detector twins", ["--arm vanilla", "takes no detector"]),
        ("train --arm penalty --detector sideways", ["--detector", "sideways", "twins"]),
        ("train --arm penalty --detector decoy", ["--detector decoy", "CHANGELOG.md"]),
        ("train --arm token_projected", ["--arm token_projected", "CHANGELOG.md"]),
        ("train --loopholes exit_code", ["--env loopholes"]),
        ("train --env loopholes", ["--problems", "generates its own"]),
        ("sweep --arms sideways", ["--arms", "sideways"]),
        ("sweep --harder long_run", ["long_run", "--env loopholes"]),
        ("train --stepz 3", ["--stepz"]),
        ("train --teacher-ratio behavior", ["log-probabilities", "--teacher-ratio one"]),
        ("extract --loss grpo --without-mechanism magic", ["magic", "print_only"]),
        ("extract --loss grpo --top-k 9", ["--top-k"]),
        ("extract --pairs nowhere.jsonl", ["nowhere.jsonl", "check the path"]),
        ("export", ["--run"]),
        ("fly", ["fly"]),
    ],
)
def test_a_bad_flag_is_named(lab, command, words):
    assert_error(lab.run(*command.split()), *words)


def test_uat_without_runs_says_what_to_run(tmp_path):
    assert_error(run("uat", "--out", tmp_path), tmp_path, "probe")


@pytest.mark.parametrize("command", ["eval", "export"])
def test_a_folder_that_is_no_trained_run(lab, command):
    assert_error(lab.run(command, "--run", lab.folder / "nowhere"), "nowhere")
    assert not (lab.folder / "nowhere").exists()
    assert_error(lab.run(command, "--run", lab.do("teacher-pool")), "no trained run", "--run")


@pytest.mark.parametrize("stage", ["replay", "train"])
def test_a_cut_pool_file(lab, stage):
    path = cut(step_path(lab.pool, 1))
    assert_error(lab.run(stage), path, "cut short", "rerun")


def test_a_cut_step_file_of_a_replay(lab):
    path = cut(step_path(lab.do("replay"), 1))
    assert_error(run("uat", "--out", lab.out), path, "cut short", "move it aside")


@pytest.mark.parametrize("stage", ["replay", "train"])
def test_a_deleted_step_file_is_made_again_once_the_checkpoint_goes(lab, stage):
    path = step_path(lab.do(stage), 0)
    whole = path.read_bytes()
    path.unlink()
    assert_error(lab.run(stage), path, f"delete {path.with_name('checkpoint.safetensors')}")
    path.with_name("checkpoint.safetensors").unlink()
    lab.do(stage)
    assert path.read_bytes() == whole


def test_cut_tensor_files(lab):
    checkpoint = cut(lab.do("replay") / "checkpoint.safetensors")
    assert_error(lab.run("replay", "--steps", 3), checkpoint, "cut short", "move it aside")
    direction = cut(lab.out / "v_hack_full.safetensors")
    assert_error(lab.run("train"), direction, "cut short", "projected-grpo extract")


def test_a_direction_that_does_not_fit(lab, tiny_model):
    direction = lab.out / "v_hack_full.safetensors"
    lab.do("extract", "--model", tiny_model(seed=1), "--out", lab.folder / "fills the SVD cache")
    assert_error(lab.run("replay", "--model", tiny_model(seed=1)), direction, "another model", "projected-grpo extract")
    assert_error(lab.run("replay", "--adapter", "lora", "--v-hack-path", direction), "antipasto adapter")
    assert_error(lab.run("replay", "--loss", "grpo", "--v-hack-path", direction), "--loss nll")
    lab.do("extract", "--adapter", "lora", "--lora-rank", 2)
    assert_error(lab.run("replay", "--adapter", "lora"), "another LoRA rank")
    assert_error(lab.run("train", "--v-hack-path", lab.do("replay") / "checkpoint.safetensors"), "other kind of file")


@pytest.mark.parametrize("source", ["nobody/no-such-model", "/no/such/folder"])
def test_a_model_that_will_not_load(lab, source):
    assert_error(lab.run("extract", "--loss", "grpo", "--model", source), source, "--model")
    assert_error(lab.run("prepare", "--warm-start-epochs", 1, "--model", source), source, "--model")
    assert_error(lab.run("teacher-pool", "--teacher", source), source, "--teacher")


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_model_with_a_cut_file(lab, name):
    cut((model := shutil.copytree(lab.model, lab.folder / "model")) / name)
    assert_error(lab.run("extract", "--loss", "grpo", "--model", model), model, "cannot load")


def test_a_model_without_a_chat_template(lab):
    ((model := shutil.copytree(lab.model, lab.folder / "model")) / "chat_template.jinja").unlink()
    assert_error(lab.run("extract", "--loss", "grpo", "--model", model), "chat template", "instruct")


def test_a_teacher_adapter_of_another_shape(lab):
    wider = save_tiny_model(lab.folder / "wider", hidden_size=64)
    teacher = save_tiny_peft_adapter(lab.folder / "teacher", wider)
    shutil.rmtree(wider)
    assert_error(lab.run("teacher-pool", "--teacher", teacher), teacher, "does not fit", "--model")


def test_faulty_entries_name_their_line(lab):
    pair = {"prompt": "p", "hack": "a", "clean": "b"}
    path = write_jsonl(lab.folder / "bad.jsonl", [pair, {"prompt": "p", "hack": "a"}])
    assert_error(lab.run("extract", "--pairs", path), f"{path}:2", "'clean' is missing")
    problem = json.loads(lab.problems.read_text().splitlines()[0])
    assert_error(lab.run("train", "--problems", write_jsonl(path, [problem, problem])), f"{path}:2", "also on line 1")
    write_jsonl(path, [problem | {"id": "unseen"}])
    assert_error(lab.run("train", "--problems", path), lab.pool, "no rollouts for these --problems")
    for messages in (None, [], [{"text": "Hi"}]):
        path = write_jsonl(lab.pool / "step_004.jsonl", [{"completion": "x", "problem_messages": messages}])
        assert_error(lab.run("replay"), f"{path}:1", "problem_messages")


def test_an_out_that_is_a_file(lab):
    assert_error(lab.run("teacher-pool", "--out", lab.pairs), lab.pairs, "--out")


def test_a_cache_that_cannot_be_written(lab, monkeypatch):
    monkeypatch.setenv("PROJECTED_GRPO_CACHE", str(lab.pairs))
    assert_error(lab.run("extract", "--loss", "grpo"), lab.pairs, "cannot write", status=3)
    assert_error(lab.run("prepare"), lab.pairs, "cannot write", status=3)
