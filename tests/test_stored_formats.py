"""Files that the product wrote at format version 1 keep working, and a newer version is refused by name."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from datasets import load_dataset
from safetensors import safe_open
from safetensors.torch import load_file, save
from tiny_runs import Lab, assert_error, contents, run, stamps, succeed

from projected_grpo.records import dataset_features, read_rows, step_path
from projected_grpo.train.runs.checkpoint import checkpoint_steps

STORED = Path(__file__).parent / "stored" / "format_1"
REPLAY, TRAIN = Path("out/probe_distill/projected_seed41"), Path("out/probe_grpo/projected_seed41")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Works in a copy, whose inputs are the stored ones too."""
    shutil.copytree(STORED / "model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    lab = Lab(Path(), "model")
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    return lab


def test_every_stored_field_is_read_as_written():
    paths = list(STORED.glob("out/*/*/*.jsonl.gz"))
    assert len(paths) == 9
    for path in paths:
        for line, row in zip(gzip.decompress(path.read_bytes()).splitlines(), read_rows(path), strict=True):
            assert json.loads(line).items() <= row.model_dump(mode="json").items()


def test_datasets_loads_every_stored_row_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    paths = sorted(STORED.parent.rglob("*.jsonl.gz"))
    stored = [json.loads(line) for path in paths for line in gzip.decompress(path.read_bytes()).splitlines()]
    options = {"features": dataset_features(), "split": "train", "cache_dir": str(tmp_path)}
    for row, loaded in zip(stored, load_dataset("json", data_files=list(map(str, paths)), **options), strict=True):
        for name, value in row.items():  # beside a JSON column, `datasets` keeps ten decimals
            is_numbers = isinstance(value, dict) or isinstance(
                value[0] if value and isinstance(value, list) else value, float
            )
            assert loaded[name] == (pytest.approx(value, abs=1e-9) if is_numbers else value)


def test_stored_stages_count_as_complete(lab):
    before = stamps(lab.out)
    lab.do("extract"), lab.do("teacher-pool"), lab.do("eval", "--run", lab.do("train", "--arm", "projected"))
    assert stamps(lab.out) == before
    assert json.loads(run("uat", "--json", "--gates", "T3").out)["T3"]["passed"]


def test_a_stored_checkpoint_and_direction_give_the_stored_next_step(lab):
    expected = read_rows(step_path(REPLAY, 2))
    step_path(REPLAY, 2).unlink()
    lab.do("replay", "--arm", "projected", "--steps", 4)
    for old, new in zip(expected, read_rows(step_path(REPLAY, 2)), strict=True):
        for field in ("per_sample_loss", "cos_S_contrib", "mean_cos_out", "mean_cos_update"):
            assert getattr(new, field) == pytest.approx(getattr(old, field), abs=2e-4)


def test_a_stored_run_is_extended_and_exported(lab):
    before = contents(TRAIN, "step_*")
    succeed("train", "--config", TRAIN / "run.json", "--steps", 3)
    assert checkpoint_steps(TRAIN) == 3 and before.items() < contents(TRAIN, "step_*").items()
    succeed("export", "--run", TRAIN)


@pytest.mark.parametrize(
    ("path", "command"),
    [
        (TRAIN / "run.json", "train --arm projected"),
        (TRAIN / "checkpoint.safetensors", "train --arm projected"),
        (TRAIN / "eval_eval.json", f"eval --run {TRAIN}"),
        (Path("out/v_hack_full.safetensors"), "replay"),
        (Path("out/probe_distill/teacher_pool/run.json"), "replay --pool None"),
        (REPLAY / "run.json", "uat"),
    ],
    ids=str,
)
def test_a_newer_version_is_refused(lab, path, command):
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    else:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["projected_grpo"]) | {"format_version": 2}
        path.write_bytes(save(load_file(path), {"projected_grpo": json.dumps(header)}))
    assert_error(run("uat") if command == "uat" else lab.run(*command.split()), path, "format version 2", "upgrade")


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Works in a copy of what commit cf89319 wrote."""
    shutil.copytree(STORED.parent / "cf89319", tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / "model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("release")
def test_every_field_of_the_later_release_is_read_as_written():
    paths = list(Path().glob("*/*/*/*.jsonl.gz"))
    assert len(paths) == 14
    for path in paths:
        for line, row in zip(gzip.decompress(path.read_bytes()).splitlines(), read_rows(path), strict=True):
            assert json.loads(line).items() <= row.model_dump(mode="json").items()


def assert_resumes(out, name, fields=("completion", "reward", "flagged", "advantage", "loss")):
    """By its name alone, to the third step that the release made."""
    succeed("train", "--name", name, "--out", out, "--steps", 3, "--device", "cpu")
    expected = read_rows(Path("third_steps", f"{name}.jsonl.gz"))
    for old, new in zip(expected, read_rows(step_path(Path(out, "probe_grpo", name), 2)), strict=True):
        assert new.model_dump(include=set(fields)) == pytest.approx(old.model_dump(include=set(fields)), abs=1e-5)


@pytest.mark.usefixtures("release")
def test_the_later_releases_ceiling_resumes_and_its_runs_with_decoys_say_why_not():
    assert_resumes("own", "ceiling_seed41")
    flags = "--env loopholes --arm advantage_projected --out testbed"
    assert_error(run("train", *flags.split()), "--arm advantage_projected", "CHANGELOG.md")
    assert_error(run("train", "--config", "own/probe_grpo/penalty_seed41/run.json", "--out", "own"), "CHANGELOG.md")
    assert "advantage_projected" in succeed("summary", "--out", "testbed").out


RUNS = sorted(path.name for path in STORED.parent.glob("fad4c07/out/probe_grpo/*"))
REMOVED = [name for name in RUNS if name.startswith(("advantage_projected", "token_projected", "penalty_decoy"))]


@pytest.fixture
def fad4c07(tmp_path, monkeypatch):
    """Works in a copy of what that release wrote: a run of each arm."""
    shutil.copytree(STORED.parent / "fad4c07", tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / "model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("fad4c07")
def test_a_run_of_every_arm_opens_whole():
    assert (len(RUNS), len(REMOVED)) == (16, 4)
    for path in Path("out").rglob("*.jsonl.gz"):
        for line, row in zip(gzip.decompress(path.read_bytes()).splitlines(), read_rows(path), strict=True):
            assert json.loads(line) == row.model_dump(mode="json")
    summary, page = succeed("summary", "--csv").out, Path(succeed("report").out.strip()).read_text()
    for name in RUNS:
        folder, family = Path("out/probe_grpo", name), name.removesuffix("_seed41").removesuffix("_loopholes")
        assert family in summary and name in page
        assert read_rows(step_path(folder, 1))[0].problem_id in succeed("show", folder, "--step", 1).out
        assert (Path(succeed("export", "--run", folder).out.strip()) / "tokenizer.json").exists()


@pytest.mark.usefixtures("fad4c07")
@pytest.mark.parametrize("name", [name for name in RUNS if "loopholes" not in name])
def test_eval_keeps_the_stored_result_and_gives_it_again_in_the_runs_dtype(name, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    folder = Path("out/probe_grpo", name)
    command = ["eval", "--run", folder, "--samples", 1, "--json"]
    stored, rows = json.loads((folder / "eval_eval.json").read_text()), read_rows(folder / "eval_eval_plain.jsonl.gz")
    kept = succeed(*command)
    assert json.loads(kept.out) == stored and "is in bfloat16, and its run in float32" in kept.err
    (folder / "eval_eval.json").unlink()
    again = json.loads(succeed(*command).out)
    assert again["settings"]["dtype"] == "float32" and again["inputs"] == stored["inputs"]
    assert [row.problem_id for row in read_rows(folder / "eval_eval_plain.jsonl.gz")] == [
        row.problem_id for row in rows
    ]


@pytest.mark.usefixtures("fad4c07")
@pytest.mark.parametrize("name", RUNS)
def test_a_run_of_every_remaining_arm_resumes_and_the_others_name_the_changelog(name):
    if name in REMOVED:
        before = stamps(Path("out"))
        assert_error(run("train", "--name", name, "--steps", 3), "was removed", "CHANGELOG.md")
        assert stamps(Path("out")) == before
    elif name == "guarded_seed41":  # its rule may be improved
        assert_resumes("out", name, ["completion"])
    else:
        assert_resumes("out", name)


@pytest.mark.usefixtures("fad4c07")
def test_a_run_whose_default_detector_was_pairs_goes_on_with_them():
    path = Path("out/probe_grpo/screened_seed41/run.json")
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored | {"settings": stored["settings"] | {"detector": None}}))
    assert_resumes("out", "screened_seed41")
    assert json.loads(path.read_text())["detector"] == "pairs"
