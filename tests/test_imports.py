"""Imports point down the layers only, and the commands that read files start without torch."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest
from synthetic_runs import write_probe, write_sweep

import projected_grpo

PACKAGE = Path(projected_grpo.__file__).parent
# From the top down. Members of one layer, such as the stages, do not import one another.
LAYERS = [
    {"__init__", "__main__"},
    {"cli", "api"},
    {"workflows"},
    {"prepare", "probe_distill", "extract_vhack_grad", "train", "evaluate", "score_pool"},
    {"learner"},
    {"run_folder", "tracking"},
    {"analysis"},
    {"direction"},
    {"policy"},
    {"env"},
    {"layout"},
    {"config"},
    {"records"},
    {"files", "terminal"},
    {"errors"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
WITHOUT_TORCH = {"analysis", "env", "layout", "records", "files", "terminal", "errors"}
NEED_TORCH = {"torch", "transformers", "peft", "accelerate", "projected_grpo.policy", "projected_grpo.direction"}


def imported(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def faults(path, source):
    part = path.parts[0].removesuffix(".py")
    for name in imported(source, ".".join(["projected_grpo", *path.parent.parts])):
        top, other, *_ = [*name.split("."), ""]
        upward = top == "projected_grpo" and other != part and DEPTH.get(other, -1) <= DEPTH[part]
        if upward or (part in WITHOUT_TORCH and {top, f"{top}.{other}"} & NEED_TORCH):
            yield f"{path} imports {name}"


def test_imports_point_down():
    sources = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}
    assert {path.parts[0].removesuffix(".py") for path in sources} <= DEPTH.keys(), "give it a place in LAYERS"
    assert [fault for path, source in sources.items() for fault in faults(path, source)] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("train.py", "from projected_grpo import evaluate"),
        ("policy/chat.py", "def later():\n    from ..direction.pairs import Pair"),
        ("env/grader.py", "import torch.nn"),
        ("analysis/runs.py", "from projected_grpo.policy.chat import Chat"),
    ],
)
def test_a_wrong_import_is_caught(path, source):
    assert list(faults(Path(path), source))


@pytest.fixture(scope="module")
def folder_with_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    write_probe(folder / "out")
    write_sweep(folder / "out", {"vanilla": [0.9]}, seeds=[41], steps=2)
    return folder


@pytest.mark.parametrize("command", ["--help", "train --help", "bench --help", "uat", "summary", "report"])
def test_starts_without_torch(command, folder_with_runs):
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "projected_grpo", *command.split()],
        cwd=folder_with_runs,
        capture_output=True,
        text=True,
    )
    modules = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert ended.returncode in (0, 1) and ended.stdout, ended.stderr[-500:]
    assert "projected_grpo.cli" in modules and "torch" not in modules
