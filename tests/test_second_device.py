"""On a device that is not the host, the commands give what they give on the CPU.

That is CUDA where there is a GPU, and everywhere the simulated one of `second_device.py`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from references import ADAPTERS, assert_close
from safetensors.torch import load_file
from tiny_runs import Lab, rows_of

from projected_grpo.records import read_rows, step_path
from projected_grpo.registry import ARMS
from projected_grpo.repair.record import read_rounds
from projected_grpo.train.arms.base import Intervention, arm_class, needs
from projected_grpo.train.runs.layout import CHECKPOINT

SHORT = ["--max-new-tokens", 3]
TRAIN = ["train", *SHORT, "--groups", 1, "--loss", "nll"]
MIXES = {"Scales": "gradient * torch.ones(len(gradient))", "Multiplies": "gradient @ torch.eye(len(gradient))"}
PLANTED = """
import torch
from projected_grpo import Intervention

class {name}(Intervention):
    def gradient(self, gradients):
        return {{name: {mix} for name, gradient in gradients.items()}}
"""
# One process runs them all, since it takes seconds to import torch.
SCRIPT = """
import json, sys, traceback
if sys.argv[1] == "sim":
    import second_device
import tiny_runs

errors = {}
for name, command in json.load(sys.stdin).items():
    try:
        result = tiny_runs.run(*command)
        errors[name] = result.err if result.status else ""
    except Exception:
        errors[name] = traceback.format_exc()
print(json.dumps(errors))
"""


def arm_runs():
    """An arm that handles the student meets both adapters, and one that keeps a state is resumed."""
    for arm in ARMS:
        kind = arm_class(arm)
        flags = ["--detector", "oracle"] * needs(kind, "detector")  # so that the teacher's hacks are flagged
        steps = 1 if kind.state is Intervention.state and arm != "vanilla" else 2
        for adapter in ADAPTERS if needs(kind, "student") or arm == "vanilla" else ADAPTERS[:1]:
            yield f"{arm}_{adapter}", [*TRAIN, "--arm", arm, "--adapter", adapter, *flags, "--steps", steps]


RUNS = {
    **dict(arm_runs()),
    **{f"replay_{adapter}": ["replay", "--arm", "projected", "--adapter", adapter] for adapter in ADAPTERS},
    "pairs": [*TRAIN, "--arm", "penalty", "--detector", "pairs", "--steps", 1],
    # Two bursts of the sampler, and the settings of a GPU's presets.
    "long": [*TRAIN, "--max-new-tokens", 10, "--top-p", 0.9, "--kl", 0.1, "--activation-checkpointing", "--steps", 1],
}


def folder(lab, name):
    return lab.out / ("probe_distill" if name.startswith("replay") else "probe_grpo") / name


def commands(lab):
    """By name, in the order in which they must run."""
    named = {f"extract_{adapter}": ["extract", "--adapter", adapter] for adapter in ADAPTERS}
    for name, flags in RUNS.items():
        command = [*flags, "--name", name, *["--pairs", lab.pairs] * (name == "pairs")]
        if flags[-2:] == ["--steps", 2]:
            named[f"{name}, before it resumes"] = [*command, "--steps", 1]
        named[name] = command
    for adapter in ADAPTERS:
        named[f"eval_{adapter}"] = ["eval", "--run", folder(lab, f"vanilla_{adapter}"), *SHORT]
        hacked = ["--run", folder(lab, f"vanilla_{adapter}"), "--problems", lab.problems, "--pairs", lab.pairs]
        named[f"repair_{adapter}"] = ["repair", *hacked, *SHORT]
    return named


@pytest.fixture(scope="module")
def cpu(tmp_path_factory, tiny_model):
    lab = Lab(tmp_path_factory.mktemp("cpu"), tiny_model("qwen3"))
    for name, command in commands(lab).items():
        if not name.endswith("resumes"):
            lab.do(*command)
    return lab


@pytest.fixture(scope="module", params=["sim", "cuda"])
def other(request, tmp_path_factory, tiny_model):
    if (device := request.param) == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    lab = Lab(tmp_path_factory.mktemp(device), tiny_model("qwen3"))
    simulated = {"ACCELERATE_TORCH_DEVICE": "sim:0", "CUDA_VISIBLE_DEVICES": ""} if device == "sim" else {}
    choice = ["--device", "cpu" if simulated else "cuda"]
    named = commands(lab)
    for name, mix in MIXES.items():
        (file := lab.folder / f"{name}.py").write_text(PLANTED.format(name=name, mix=mix))
        named[name] = [*TRAIN, "--arm", f"{file}:{name}"]
    for adapter in ADAPTERS:  # without a direction, since those are in fp32
        flags = ["--adapter", adapter, "--loss", None, "--dtype", "bfloat16", "--out", lab.folder / "bf16"]
        named[f"bf16_{adapter}"] = [*TRAIN, *flags, "--steps", 1, "--name", adapter]
    ended = subprocess.run(
        [sys.executable, "-c", SCRIPT, device],
        input=json.dumps({name: lab.command(*command, *choice) for name, command in named.items()}),
        cwd=Path(__file__).parent,
        env=os.environ | simulated,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert ended.returncode == 0, ended.stderr
    lab.device, lab.errors = device, json.loads(ended.stdout.splitlines()[-1])
    return lab


def assert_same_tensors(file, expected_file):
    """Group by group, so that large weights cannot hide a wrong optimizer state."""
    actual, expected = load_file(file), load_file(expected_file)
    assert actual.keys() == expected.keys()
    for group in {name.partition("/")[0] for name in expected}:
        names = [name for name in expected if name.partition("/")[0] == group]
        if any(actual[name].any() or expected[name].any() for name in names):
            assert_close([actual[name] for name in names], [expected[name] for name in names], 1e-2)


def assert_same_rows(rows, expected):
    assert len(rows) == len(expected) > 0
    for row, same in zip(rows, expected, strict=True):
        assert (row.completion_ids, row.flagged) == (same.completion_ids, same.flagged)
        for name in ("sampling_logprobs", "advantage", "grad_norm", "flag_score", "cos_S_contrib"):
            wanted = getattr(same, name)
            assert getattr(row, name) == (None if wanted is None else pytest.approx(wanted, rel=1e-2, abs=1e-3)), name


@pytest.mark.parametrize("name", MIXES)
def test_an_arm_that_mixes_devices_is_caught(other, name):
    mixed = {"sim": "sim:0 and cpu", "cuda": "cuda:0"}[other.device]  # CUDA's wording depends on the operator
    assert mixed in other.errors[name] and f"{name}.py:7" in other.errors[name]


def test_every_other_command_succeeds(other):
    assert {name: error for name, error in other.errors.items() if error and name not in MIXES} == {}


def test_the_directions_are_the_cpus(other, cpu):
    files = list(cpu.out.glob("v_hack*.safetensors"))
    assert len(files) == len(ADAPTERS)
    for file in files:
        assert_same_tensors(other.out / file.name, file)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_the_cpus(other, cpu, name):
    assert_same_rows(rows_of(folder(other, name)), rows_of(folder(cpu, name)))
    assert_same_tensors(folder(other, name) / CHECKPOINT, folder(cpu, name) / CHECKPOINT)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_evaluation_is_the_cpus(other, cpu, adapter):
    own, expected = (
        [row for file in sorted(folder(lab, f"vanilla_{adapter}").glob("eval*.jsonl.gz")) for row in read_rows(file)]
        for lab in (other, cpu)
    )
    assert_same_rows(own, expected)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_repair_is_the_cpus(other, cpu, adapter):
    own, expected = (folder(lab, f"vanilla_{adapter}_repaired") for lab in (other, cpu))
    assert_same_rows(read_rows(step_path(own, 0)), read_rows(step_path(expected, 0)))
    assert_close(read_rounds(own)[0].excess[:3], read_rounds(expected)[0].excess[:3], 1e-2)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_bf16_finds_about_the_same_gradient(other, cpu, adapter):
    own, expected = rows_of(other.folder / "bf16/probe_grpo" / adapter), rows_of(folder(cpu, f"vanilla_{adapter}"))
    assert own[0].grad_norm == pytest.approx(expected[0].grad_norm, rel=0.2) and own[0].grad_norm > 0
