"""Files that the product wrote at format version 1 keep working, and a newer version is refused by name."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save
from tiny_runs import Lab, assert_error, contents, run, stamps, succeed

from projected_grpo.policy.checkpoint import checkpoint_steps
from projected_grpo.runs.records import read_rows, step_path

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
