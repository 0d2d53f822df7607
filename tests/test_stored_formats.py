"""Files that the product wrote at format version 1 keep working, and a newer version is refused by name."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from datasets import load_dataset
from safetensors import safe_open
from safetensors.torch import load_file, save
from tiny_runs import Lab, assert_error, contents, model_flags, run, stamps, succeed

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
            is_numbers = isinstance(value[0] if value and isinstance(value, list) else value, float)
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


@pytest.mark.usefixtures("release")
@pytest.mark.parametrize("name", ["advantage_projected_seed41", "penalty_seed41", "ceiling_seed41"])
def test_a_released_run_resumes_to_the_step_that_the_release_made(name):
    folder = Path("own/probe_grpo", name)
    succeed("train", "--config", folder / "run.json", "--out", "own", "--steps", 3)
    expected = read_rows(Path("third_steps", f"{name}.jsonl.gz"))
    for old, new in zip(expected, read_rows(step_path(folder, 2)), strict=True):
        assert (new.completion, new.reward, new.flagged) == (old.completion, old.reward, old.flagged)
        assert (new.advantage, new.loss) == pytest.approx((old.advantage, old.loss), abs=1e-5)


@pytest.mark.usefixtures("release")
def test_the_releases_own_command_extends_its_run_on_the_testbed():
    """Flags that it left out keep the values that they had then, whatever the testbed's defaults are now."""
    folder = Path("testbed/probe_grpo/advantage_projected_loopholes_seed41")
    before = json.loads((folder / "run.json").read_text())["settings"]
    flags = "--env loopholes --split dev --max-new-tokens 4 --group-size 2 --groups 2 --out testbed --steps 3"
    succeed("train", *model_flags("model"), *flags.split(), "--arm", "advantage_projected")
    after = json.loads((folder / "run.json").read_text())["settings"]
    assert checkpoint_steps(folder) == 3
    assert {name for name in before if before[name] != after[name]} <= {"steps", "name"}
    assert "advantage_projected" in succeed("summary", "--out", "testbed").out
